# Bash completion for tracewired. The flags come from its --help.
_tracewired() {
  local cur prev words cword choices
  _init_completion || return
  case $prev in
    --error-detail) choices='message trace source locals' ;;
    --role) choices='call deploy' ;;
    --state-dir | --python-venv) _filedir -d; return ;;
    --python) _filedir py; return ;;
    --plugin | --inline-plugin) _filedir so; return ;;
    --config) _filedir toml; return ;;
    --tls-*) _filedir; return ;;
    --listen | --upstream | --name | --allow) return ;;
    --*) [[ $cur == -* ]] || { _filedir; return; } ;;
    token) choices='add list revoke' ;;
  esac
  if [[ -z ${choices-} ]]; then
    local command=("$1")
    [[ ${words[1]} != token ]] || command+=("${words[@]:1:2}")
    choices=$("${command[@]}" --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]+')
    ((cword > 1)) || choices+=' token stdio'
  fi
  mapfile -t COMPREPLY < <(compgen -W "$choices" -- "$cur")
} && complete -F _tracewired tracewired
