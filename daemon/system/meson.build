system_sources = []
