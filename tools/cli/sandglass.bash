# Completion for sandglass. Commands and options are read from its --help, so none can be missed.

# Prints "NAME VALUE" for each option in the help text $1, with no VALUE for a switch.
_sandglass_options() {
    local line pattern='^  (-[a-zA-Z], |    )(--[a-z-]+)( ([^ ]+))?'
    while IFS= read -r line; do
        [[ $line =~ $pattern ]] || continue
        printf '%s %s\n' "${BASH_REMATCH[2]}" "${BASH_REMATCH[4]}"
        [[ ${BASH_REMATCH[1]} == -* ]] && printf '%s %s\n' "${BASH_REMATCH[1]%, }" "${BASH_REMATCH[4]}"
    done <<<"$1"
}

_sandglass_commands() {
    sed -n '/^Commands:/,/^$/s/^  \([a-z-]*\) .*/\1/p' <<<"$1"
}

# Offers the lines of stdin that start with $1. `compgen -W` would expand what is in them.
_sandglass_offer() {
    local word
    while IFS= read -r word; do
        [[ $word == "$1"* ]] && COMPREPLY+=("$word")
    done
}

_sandglass_sandboxes() {
    "$1" sandbox list 2>/dev/null | sed -n '2,$s/ .*//p'
}

# Completes $3 as what help calls $2, for the program $1.
_sandglass_value() {
    case $2 in
    *'|'*) _sandglass_offer "$3" <<<"${2//|/$'\n'}" ;;
    DIR) compopt -o filenames 2>/dev/null; _sandglass_offer "" < <(compgen -d -- "$3") ;;
    FILE | PATH) compopt -o filenames 2>/dev/null; _sandglass_offer "" < <(compgen -f -- "$3") ;;
    USER) _sandglass_offer "" < <(compgen -u -- "$3") ;;
    SIGNAL) _sandglass_offer "" < <(compgen -A signal -- "SIG${3#SIG}") ;;
    PROGRAM) _sandglass_offer "" < <(compgen -c -- "$3") ;;
    ID) _sandglass_offer "$3" < <("$1" ps --all --quiet 2>/dev/null) ;;
    SANDBOX) _sandglass_offer "$3" < <(_sandglass_sandboxes "$1") ;;
    PLACE)
        _sandglass_value "$1" PATH "$3"
        _sandglass_offer "$3" < <(_sandglass_sandboxes "$1" | sed 's/$/:/')
        if [[ ${COMPREPLY[*]} == *: ]]; then compopt -o nospace +o filenames 2>/dev/null; fi
        ;;
    esac
}

_sandglass() {
    local program=${1/#\~/$HOME} current=${COMP_WORDS[COMP_CWORD]} path=() operands=0 ended=
    local help word value='' i
    COMPREPLY=()
    help=$("$program" --help 2>/dev/null) || return

    for ((i = 1; i < COMP_CWORD; i++)); do
        word=${COMP_WORDS[i]}
        if [[ $word == [=:] ]]; then
            # Bash splits words at these, so what follows belongs to the word before.
            value=${value:-REST}
        elif [[ $value ]]; then
            value=
        elif [[ $word == -- ]]; then
            ended=yes
        elif [[ $word == -* && ! $ended ]]; then
            value=$(_sandglass_options "$help" | awk -v name="$word" '$1 == name { print $2 }')
            [[ $word == --in ]] && value=SANDBOX
        elif _sandglass_commands "$help" | grep -qxF -- "$word"; then
            path+=("$word")
            help=$("$program" "${path[@]}" --help)
        else
            ((++operands))
            [[ ${path[*]} == run ]] && ended=yes
        fi
    done

    [[ $current == = ]] && current=
    if [[ ! $value && $current == -* && ! $ended ]]; then
        _sandglass_offer "$current" < <(_sandglass_options "$help" | grep -o '^--[a-z-]*')
        return
    fi
    case ${value:+option}:${path[*]}:$operands:${help%%$'\n'*} in
    option:*) ;;
    :cp:*) value=PLACE ;;
    :run:0:*) value=PROGRAM ;;
    :run:* | *FILE*) value=FILE ;;
    ':sandbox close:0:'*) value=SANDBOX ;;
    :setup:0:* | :hook:0:*) value='claude|codex|gemini|opencode' ;;
    *' ID...' | *:0:*' ID'*) value=ID ;;
    *) _sandglass_offer "$current" < <(_sandglass_commands "$help") ;;
    esac
    _sandglass_value "$program" "$value" "$current"
}

complete -F _sandglass sandglass
