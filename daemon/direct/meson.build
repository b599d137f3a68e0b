direct_sources = files('lender.cpp', 'pipe.cpp')
