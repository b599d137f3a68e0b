direct_sources = []
