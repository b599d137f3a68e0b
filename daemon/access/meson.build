access_sources = files(
  'account.cpp', 'certificate.cpp', 'client.cpp', 'failures.cpp', 'gate.cpp', 'keyring.cpp', 'state.cpp',
  'stdio.cpp', 'token_command.cpp', 'tokens.cpp',
)
