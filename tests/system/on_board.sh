# Runs as root on the board that tests/system/boot starts, once at each of its two boots.
set -Eeuo pipefail
cd /trial
export DEBIAN_FRONTEND=noninteractive NO_COLOR=1 SYSTEMD_COLORS=0 SYSTEMD_PAGER=
trap 'echo "FAILED at line $LINENO"; journalctl -u tracewired -n 40' ERR
socket=unix:///run/tracewire/tracewired.sock
drop_ins=/etc/systemd/system/tracewired.service.d

step() { printf '\n== %s (at %d s)\n' "$*" "$SECONDS"; }
unit() { systemctl show --value --property "$1" tracewired.service; }
# prints PATTERN COMMAND...: the command succeeds, and prints a line that matches. `fails` likewise.
prints() { local out; out=$("${@:2}" 2>&1) && grep -E -m1 -- "$1" <<<"$out" || { echo "$out"; false; }; }
fails() { local out; ! out=$("${@:2}" 2>&1) && grep -E -m1 -- "$1" <<<"$out" || { echo "$out"; false; }; }
eventually() { for _ in {1..120}; do "$@" &>/dev/null && break || sleep 1; done; "$@"; }
all_is_kept() {
  prints '^3$' tracewire call lab sensor.add 1 2
  prints '^7$' tracewire call lab shipped.add 3 4
  prints 'edited' cat /etc/tracewire/tracewired.toml
}
# Connects to both sockets, over and over, while the command runs.
refuses_nothing() {
  python3 - "$@" <<'END'
import socket, subprocess, sys, time
command, count = subprocess.Popen(sys.argv[1:], stdout=subprocess.DEVNULL), 0
while command.poll() is None:
    socket.create_connection(("127.0.0.1", 7411)).close()
    with socket.socket(socket.AF_UNIX) as local:
        local.connect("/run/tracewire/tracewired.sock")
    count += 2
    time.sleep(0.1)
print(count, "connections, and none refused")
sys.exit(command.returncode or count == 0)
END
}

if [[ -e rebooted ]]; then
  step after the reboot
  prints '^active$' unit ActiveState
  all_is_kept
  step removal keeps the state, and a purge does not
  apt-get remove --yes -qq tracewired >/dev/null
  fails 'tracewired.sock' tracewire ping $socket
  ls /var/lib/tracewire
  apt-get purge --yes -qq tracewired >/dev/null
  [[ ! -e /var/lib/tracewire && ! -e /etc/tracewire/tracewired.toml ]]
  step all passed
  exit
fi

step install, token, login
apt-get install --yes -qq ./first/*.deb >install.log 2>&1 || { cat install.log; false; }
prints '^active$' unit ActiveState
unit StatusText
tracewired token add laptop --role deploy | tracewire login lab tls://localhost
tracewire ping lab
fails 'AccessDenied' tracewire call tls://localhost tw.status
prints '^srw-rw---- root tracewire$' stat -c '%A %U %G' ${socket#unix://}
prints 'exposure level.*: ([0-2]\.[0-9]|3\.0)' systemd-analyze security tracewired.service

step a handler drops in, and a call
cp system_trial.py /etc/tracewire/handlers/sensor.py
printf 'allow_upload = true\n' >/etc/tracewire/conf.d/upload.toml
echo '# edited' >>/etc/tracewire/tracewired.toml
first=$(unit MainPID)
systemctl reload tracewired
prints '^3$' tracewire call lab sensor.add 1 2
prints "Uid: $(id -u tracewire) " tracewire call lab sensor.process_status | cut -c1-150
unit StatusText

step a reload with a bad config fails, and changes nothing
echo 'no_such_key = 1' >/etc/tracewire/conf.d/bad.toml
fails 'failed' systemctl reload tracewired
prints 'bad.toml:1: no_such_key' unit StatusText
prints '^3$' tracewire call $socket sensor.add 1 2
rm /etc/tracewire/conf.d/bad.toml
systemctl reload tracewired

step a crash, and the journal
id=$(fails 'error id' tracewire call lab sensor.crash | grep -oE '[0-9a-z-]+\)' | tr -d ')')
eventually prints 'SIGSEGV' journalctl --priority err "TRACEWIRE_ERROR_ID=$id"
prints 'system_trial|sensor.py", line' journalctl TRACEWIRE_ERROR_KIND=tracewire.Crashed
prints '^3$' tracewire call lab sensor.add 1 2

step a worker runs out of memory
systemctl set-property --runtime tracewired MemoryMax=200M
fails 'Crashed.*SIGKILL' tracewire call lab sensor.hog
eventually prints 'Killed process .*tracewire-worke' journalctl --dmesg
prints '^3$' tracewire call lab sensor.add 1 2
[[ $(unit MainPID) == "$first" ]]

step activation
systemctl stop tracewired.service 2>/dev/null
prints '^inactive$' unit ActiveState
prints '^3$' tracewire call lab sensor.add 1 2
prints '^active$' unit ActiveState

step a restart
refuses_nothing systemctl restart tracewired

step the watchdog
kill -STOP "$(unit MainPID)"
eventually prints '^1$' unit NRestarts
prints 'Watchdog timeout' journalctl -u tracewired
prints '^3$' tracewire call lab sensor.add 1 2

step the sandbox, and the drop-ins
modprobe i2c-stub chip_addr=0x50
modprobe -a i2c-dev vgem
groupadd --system --force i2c && groupadd --system --force gpio
udevadm settle
chgrp i2c /dev/i2c-0 && chmod 660 /dev/i2c-0
devices=(/dev/ttyS2 /dev/i2c-0 /dev/dri/renderD128)
fails 'Read-only file system' tracewire call lab sensor.open_to_write /etc/tracewire/x
for device in "${devices[@]}"; do
  fails 'PermissionError' tracewire call lab sensor.open_to_write "$device"
done
useradd --system probe
printf '[services.own]\npython = "../handlers/own.py"\nuser = "probe"\n' >/etc/tracewire/conf.d/own.toml
cp system_trial.py /etc/tracewire/handlers/own.py
mkdir -p $drop_ins && cp /usr/share/tracewire/drop-ins/*.conf $drop_ins
systemctl daemon-reload && systemctl restart tracewired
for device in "${devices[@]}"; do
  prints 'opened' tracewire call lab sensor.open_to_write "$device"
done
no_capabilities='CapPrm: 0+ CapEff: 0+ .*CapAmb: 0+ '
prints "Uid: $(id -u probe) .*$no_capabilities" tracewire call lab own.process_status | cut -c1-150
prints "$no_capabilities" tracewire call lab sensor.process_status >/dev/null

step deploy, and an upgrade
cp system_trial.py shipped.py
tracewire deploy lab shipped.py
before=$(unit MainPID)
refuses_nothing apt-get install --yes -qq ./next/*.deb
prints '\+next' dpkg-query --show tracewired
[[ $(unit MainPID) != "$before" ]]
all_is_kept

touch rebooted
step rebooting
