system_sources = files('journal.cpp')
