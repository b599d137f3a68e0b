workspace_sources = []
