direct_sources = files('lender.cpp')
