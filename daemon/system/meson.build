system_sources = files('activation.cpp', 'journal.cpp', 'manager.cpp')
