access_sources = files('state.cpp')
