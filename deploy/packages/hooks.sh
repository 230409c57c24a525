# shellcheck shell=bash
# What the .deb and the .rpm do around their files. It follows service.sh in each package script.

PACKAGE=/usr/lib/$NAME
# Tells an upgrade from an install in the same way for dpkg and for rpm.
SET_UP=$PACKAGE/.set-up

after_install() {
    local is_new=true
    [[ ! -e $SET_UP && ! -e $UNIT ]] || is_new=false
    set_up_service "/usr/share/$NAME"
    [[ ! -e $UNIT ]] || take_over_from_install_script
    touch "$SET_UP"
    $is_new || back_up_ledger ||
        echo "$NAME could not back up its ledger. A conversion still keeps the old file." >&2
    # A service that is masked or cannot start must not leave the package half installed.
    if $is_new && command -v systemctl >/dev/null; then systemctl --quiet enable $NAME || true; fi
    has_systemd || return 0
    systemctl daemon-reload
    if ! may_start; then
        echo "policy-rc.d keeps $NAME from being started: systemctl restart $NAME"
    elif ! $is_new && [[ $(service_state) == inactive ]]; then
        echo "$NAME was stopped, and stays so: systemctl start $NAME"
    elif ! restart_service; then
        echo "$NAME is installed, but did not start. To see why: $NAME check-service" >&2
    fi
}

# While the old release still runs. As the service's user, since that user controls the folder.
back_up_ledger() {
    local folder
    folder=$(with_serve_options "$PACKAGE/bin/$NAME" validate --print-state-dir) || return
    [[ ! -e $folder/ledger.sqlite ]] || as_service "$PACKAGE/bin/$NAME" backup \
        "$folder/ledger.backup" --state-dir "$folder" --config.file "$CONFIG/config.yml"
}

may_start() {
    [[ ! -x /usr/sbin/policy-rc.d ]] || /usr/sbin/policy-rc.d $NAME restart || (($? != 101))
}

# The script's unit would hide ours. Its paths stay as links, for cron jobs and drop-ins.
take_over_from_install_script() {
    local enabled=/etc/systemd/system/multi-user.target.wants/$NAME.service
    [[ ! -L $enabled ]] || ln -sfn /usr/lib/systemd/system/$NAME.service $enabled
    remove_script_files
    mkdir -m 755 "$PROGRAM"
    ln -s "$PACKAGE" "$PROGRAM/current"
    ln -s /usr/bin/$NAME "$COMMAND"
}

before_removal() {
    if has_systemd; then stop_service; fi
    if command -v systemctl >/dev/null; then systemctl --quiet disable $NAME || true; fi
    [[ $(readlink "$PROGRAM/current") != "$PACKAGE" ]] || remove_script_files
    rm -f "$SET_UP"
    set_sudoers_aside
}

after_removal() {
    if has_systemd; then systemctl daemon-reload; fi
}

# A site may have gone on to deploy/install, whose service uses the same config and state.
after_purge() {
    [[ -e $UNIT ]] || purge_data
}
