access_sources = []
