# shellcheck shell=bash
# The ways to install, into folders of ours.

# meson_install PREFIX DESTDIR. It builds in the checkout's own target folder.
meson_install() {
	local build
	build=$(mktemp -d)
	meson setup --prefix "$1" -Dcargo_target_dir="$TARGET" "$build" "$ROOT" >/dev/null
	meson install --quiet -C "$build" --destdir "$2"
	rm -rf "$build"
}

# stage_upstream FOLDER: two versions of a stand-in for upstream's package, which has a scx_eevdf of its own.
# Distributions put that in bin or in sbin.
stage_upstream() {
	local folder=$1 work version place
	work=$(mktemp -d)
	mkdir -p "$folder" "$work"/tree/{DEBIAN,usr/bin,usr/sbin}
	for version in 1 2; do
		for place in bin sbin; do
			printf '#!/bin/sh\necho upstream %s\n' "$version" | install -m 755 /dev/stdin "$work/tree/usr/$place/scx_eevdf"
		done
		printf '%s\n' 'Package: scx' "Version: $version" 'Architecture: all' 'Maintainer: nobody' 'Description: a stand-in' \
			>"$work/tree/DEBIAN/control"
		quietly dpkg-deb --root-owner-group --build "$work/tree" "$folder/$version.deb"
		printf '%s\n' 'Name: scx' "Version: $version" 'Release: 1' 'Summary: a stand-in' 'License: GPL-2.0-only' '%description' \
			'%install' "cp -r '$work/tree/usr' %{buildroot}" '%files' '/usr/*bin/scx_eevdf' >"$work/spec"
		quietly rpmbuild -bb --define "_topdir $work" --define "_rpmdir $folder" --define "_rpmfilename $version.rpm" "$work/spec"
	done
	rm -rf "$work"
}

# Fills $ROOT/target/installed, for the scenarios of the `install` area.
stage_installs() {
	local folder=$ROOT/target/installed
	rm -rf "$folder"
	"$ROOT/scripts/package" --deb "$folder" >/dev/null
	"$ROOT/scripts/package" --rpm "$folder" >/dev/null
	stage_upstream "$folder/upstream"
	step "Installing with meson"
	meson_install /opt/scx "$folder/meson" >&2
}

# Likewise $ROOT/target/cargo-installed, with what is committed. This compiles most dependencies again.
stage_cargo_install() {
	ensure_packages "${BUILD_NEEDS[@]}" git:git
	step "Installing with cargo"
	(cd / && BPF_CLANG=$CLANG quietly cargo install --locked --git "file://$ROOT" --root "$ROOT/target/cargo-installed" \
		--target-dir "$TARGET" scx_eevdf)
}
