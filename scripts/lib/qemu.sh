# shellcheck shell=bash
# QEMU 10 or later: older ones let one emulated CPU run far ahead of the others.

qemu_major() {
	{ "$1" --version 2>/dev/null || true; } | sed -n '1s/.*version \([0-9]*\).*/\1/p'
}

QEMU_SUITE=trixie

unpack_qemu() {
	local folder=$1
	step "Fetching QEMU from Debian's $QEMU_SUITE"
	suite_update "$QEMU_SUITE"
	suite_unpack_program "$QEMU_SUITE" "$folder" qemu-system-x86 '^./usr/bin/qemu-system-x86_64$' '^./usr/share/(qemu|seabios)/'
	# shellcheck disable=SC2016 # The launcher expands these.
	write_launcher "$folder/qemu" '"$usr/bin/qemu-system-x86_64" -L "$usr/share/qemu" -L "$usr/share/seabios"' \
		'export QEMU_MODULE_DIR="$lib/qemu"'
	"$folder/qemu" --version >/dev/null || die "QEMU from Debian's $QEMU_SUITE does not start"
}

ensure_qemu() {
	local major
	major=$(qemu_major qemu-system-x86_64)
	((${major:-0} >= 10)) && return
	is_like_debian || die "QEMU 10 or later is missing: install it, so that qemu-system-x86_64 is on the PATH."
	cached qemu unpack_qemu
}
