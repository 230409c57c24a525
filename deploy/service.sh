# shellcheck shell=bash
# shellcheck disable=SC2154
# The service's user, config and state. deploy/install and the packages' scripts share this.
# `root` is the folder of a trial install, and otherwise empty.

NAME=hpc-exporter
CONFIG=$root/etc/$NAME
STATE=$root/var/lib/$NAME
DROP_INS=$root/etc/systemd/system/$NAME.service.d
SUDOERS=$root/etc/sudoers.d/$NAME
KEPT_SUDOERS=$CONFIG/sudoers.kept
# Where deploy/install puts the program. LINKED names what it links into SHARE.
PROGRAM=$root/opt/$NAME
COMMAND=$root/usr/local/bin/$NAME
UNIT=$root/usr/local/lib/systemd/system/$NAME.service
SHARE=$root/usr/local/share
LINKED=("$NAME" "doc/$NAME" "man/man1/$NAME.1.gz" "bash-completion/completions/$NAME")
PATH=$PATH:/usr/sbin:/sbin
umask 022

has_systemd() { [[ -d $root/run/systemd/system ]]; }

service_state() { systemctl is-active $NAME || true; }

restart_service() {
    systemctl reset-failed $NAME 2>/dev/null || true
    systemctl --quiet restart $NAME
}

stop_service() {
    systemctl stop $NAME
    systemctl reset-failed $NAME 2>/dev/null || true
}

# The environment file's NAME=value lines, without quotes.
service_variables() {
    local line
    while read -r line; do
        [[ ! $line =~ ^([[:alpha:]_][[:alnum:]_]*)\ *=\ *[\"\']?(.*[^\"\'])?[\"\']?$ ]] ||
            echo "${BASH_REMATCH[1]}=${BASH_REMATCH[2]}"
    done < <(grep -sv '^#' "$CONFIG/environment" | tr -d '\r')
}

# Runs a command as systemd would, but for the sandbox's mounts and filters.
as_service() {
    local options=() user variables
    user=$(sed -n 's/^User *= *//p' "$DROP_INS"/*.conf 2>/dev/null | tail -1) || true
    user=${user:-$NAME}
    if grep -Eqsi '^NoNewPrivileges *= *(yes|true|on|1)' "$DROP_INS"/*.conf; then
        options=(--no-new-privs)
    fi
    mapfile -t variables < <(service_variables)
    setpriv --reuid "$user" --regid "$NAME" --init-groups "${options[@]}" env -i \
        PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin "HOME=$STATE" \
        "STATE_DIRECTORY=$STATE" "USER=$user" "LOGNAME=$user" "${variables[@]}" "$@"
}

# Runs a command of the program as the service, with the options that the unit gives to `serve`.
with_serve_options() {
    local options
    mapfile -t options < <(service_variables | sed -n 's/^ARGS=//p' | tail -1 | xargs -r printf '%s\n')
    as_service "$@" --config.file "$CONFIG/config.yml" "${options[@]}"
}

add_user() {
    getent group $NAME >/dev/null || groupadd --system $NAME
    id $NAME &>/dev/null ||
        useradd --system --gid $NAME --home-dir "$STATE" --no-create-home --shell /sbin/nologin $NAME
}

# Makes what is missing, from the examples in the folder $1, and changes nothing that is there.
set_up_service() {
    add_user
    mkdir -p "$CONFIG" "${STATE%/*}"
    [[ -e $STATE ]] || install -d -m 750 -o $NAME -g $NAME "$STATE"
    # Hidden from other users, whose commands would try the service's sudo rule and ssh hosts.
    [[ -e $CONFIG/config.yml ]] || install -m 640 -g $NAME "$1/config.example.yml" "$CONFIG/config.yml"
    [[ -e $CONFIG/environment ]] || install -m 640 "$1/systemd/environment" "$CONFIG"
    if [[ -e $KEPT_SUDOERS && ! -e $SUDOERS ]]; then
        install -D -m 440 "$KEPT_SUDOERS" "$SUDOERS"
        rm "$KEPT_SUDOERS"
    fi
}

# The grant ends with the program, but the config that is kept will need it after a new install.
set_sudoers_aside() {
    [[ ! -e $SUDOERS ]] || install -D -m 440 "$SUDOERS" "$KEPT_SUDOERS"
    rm -f "$SUDOERS"
}

remove_script_files() {
    local name
    for name in "${LINKED[@]}"; do [[ ! -L $SHARE/$name ]] || rm "$SHARE/$name"; done
    rm -rf "$PROGRAM" "$COMMAND" "$UNIT"
}

purge_data() {
    rm -rf "$CONFIG" "$STATE" "$DROP_INS" "$SUDOERS"
    # A user with another home was not made by this installation.
    if [[ $(getent passwd $NAME | cut -d: -f6) == "$STATE" ]]; then
        userdel $NAME
        if getent group $NAME >/dev/null; then groupdel $NAME; fi
    fi
}
