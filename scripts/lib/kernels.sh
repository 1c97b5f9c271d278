# shellcheck shell=bash
# Guest kernels. Each is a folder $CACHE/kernels/NAME with `vmlinux` or `vmlinuz`, `config`
# and `modules/*.ko`.

KERNEL_SUITE=trixie-backports
# For null_blk, the virtio devices and KVM. A kernel may have any of them built in.
GUEST_MODULES='configfs|null_blk|failover|net_failover|virtio_net|virtio_blk|irqbypass|ccp|kvm|kvm-amd'

# As in 6.18, or 7.3-rt for Debian's PREEMPT_RT flavour.
KERNEL_SERIES='^[0-9]+\.[0-9]+(-rt)?$'

# Point releases rotate, so a package is found by its series.
unpack_kernel() {
	local series=${1%-rt} flavour=${1#"${1%-rt}"} folder=$2 names release packages module
	suite_update "$KERNEL_SUITE"
	names=$(suite_apt "$KERNEL_SUITE" apt-cache pkgnames linux-)
	release=$(sed -En "s/^linux-(image|binary-unsigned)-(${series//./\\.}(\.[0-9]+)?\+deb[0-9]+$flavour-$DEB_ARCH)$/\2/p" <<<"$names" |
		sort -V | tail -n 1)
	[[ -n $release ]] || die "Debian's $KERNEL_SUITE no longer has Linux $1. Choose another with --kernel."
	step "Fetching Linux $release"
	if grep -qxF "linux-binary-unsigned-$release" <<<"$names"; then
		packages=("linux-binary-unsigned-$release" "linux-base-$release" "linux-modules-$release")
	else
		packages=("linux-image-$release")
	fi
	suite_unpack "$KERNEL_SUITE" "$folder/root" '/vmlinuz[^/]*$' '/config(-[0-9][^/]*)?$' "/($GUEST_MODULES)\.ko\.xz$" \
		-- "${packages[@]}"
	find "$folder/root" -type f -name 'vmlinuz*' -exec cp {} "$folder/vmlinuz" \;
	find "$folder/root" -type f -name 'config*' ! -name '*.xz' -exec cp {} "$folder/config" \;
	[[ -f $folder/vmlinuz && -f $folder/config ]] || die "${packages[*]}: no kernel image and configuration inside"
	mkdir "$folder/modules"
	while read -r module; do
		xz -dc "$module" >"$folder/modules/$(basename "$module" .xz)"
	done < <(find "$folder/root" -name '*.ko.xz')
	rm -rf "$folder/root"
	[[ $DEB_ARCH != amd64 ]] || uncompress_kernel "$folder"
}

# QEMU boots the ELF image inside `vmlinuz` directly, which spares every guest seconds of unpacking.
uncompress_kernel() {
	local folder=$1 sectors offset length
	grep -qx CONFIG_PVH=y "$folder/config" && grep -qx CONFIG_KERNEL_ZSTD=y "$folder/config" || return 0
	# The x86 boot protocol's setup_sects, payload_offset and payload_length. The payload ends in a 4-byte size.
	sectors=$(od -An -tu1 -j $((0x1f1)) -N1 "$folder/vmlinuz")
	read -r offset length < <(od -An -tu4 -j $((0x248)) -N8 "$folder/vmlinuz")
	dd if="$folder/vmlinuz" iflag=skip_bytes,count_bytes skip=$(((sectors + 1) * 512 + offset)) count=$((length - 4)) \
		bs=1M status=none | zstd -dq -o "$folder/vmlinux"
}

# Debian's own 6.12 has sched_ext off. The source tree stays, so that an interrupted build resumes.
build_kernel_6_12() {
	local folder=$1 tree=$CACHE/src/linux-6.12 wanted=$ROOT/scripts/lib/linux-6.12.config missing
	cached src/linux-6.12 unpack_source_6_12
	step "Building Linux 6.12 (once; 10 to 20 CPU-minutes)"
	quietly make -C "$tree" KCONFIG_ALLCONFIG="$wanted" allnoconfig
	missing=$(grep '=y$' "$wanted" | grep -vxFf "$tree/.config" || true)
	[[ -z $missing ]] || die "Linux 6.12 did not accept these options: $missing"
	quietly make -C "$tree" -j"$(nproc)" bzImage
	cp "$tree/arch/x86/boot/bzImage" "$folder/vmlinuz"
	cp "$tree/.config" "$folder/config"
}

unpack_source_6_12() {
	local folder=$1
	step "Fetching the source of Linux 6.12"
	suite_update trixie
	suite_unpack trixie "$folder" '/linux-source-6.12.tar.xz$' -- linux-source-6.12
	tar -xf "$folder/usr/src/linux-source-6.12.tar.xz" -C "$folder" --strip-components=1 --no-same-owner
	rm -r "$folder/usr/src"
}

# unpack_headers RELEASE FOLDER
unpack_headers() {
	step "Fetching the headers of Linux $1"
	suite_update "$KERNEL_SUITE"
	suite_unpack "$KERNEL_SUITE" "$2" '^./usr/src/' -- "linux-headers-$1" "linux-headers-${1%-*}-common"
}

# Builds tests/mockfreq for the cached Linux 7.3, into target/mockfreq.
build_mockfreq() {
	local out=$ROOT/target/mockfreq release own common folder includes=()
	ensure_kernel 7.3
	release=$(grep -aom1 'vermagic=[^ ]*' "$CACHE/kernels/7.3/modules/null_blk.ko" | cut -d= -f2)
	cached "src/headers-$release" unpack_headers "$release"
	own=$CACHE/src/headers-$release/usr/src/linux-headers-$release
	common=${own%-*}-common
	for folder in "$common/arch/x86/include" "$own/arch/x86/include/generated" "$common/include"; do
		includes+=(-isystem "$folder" -isystem "$folder/uapi")
	done
	mkdir -p "$out"
	quietly "$CLANG" -nostdinc "${includes[@]}" -isystem "$own/include" -isystem "$own/include/generated/uapi" \
		-include linux/compiler-version.h -include linux/kconfig.h -include "$ROOT/tests/mockfreq/for_clang.h" \
		-include linux/compiler_types.h -D__KERNEL__ -DMODULE -DINCLUDE_VERMAGIC -DKBUILD_MODNAME='"mockfreq"' \
		-DKBUILD_BASENAME='"mockfreq"' -D__KBUILD_MODNAME=mockfreq -std=gnu11 -fms-extensions -O2 -Wall -Werror \
		-fno-PIE -fno-common -mno-sse -mno-mmx -mno-80387 -mno-red-zone -mcmodel=kernel -fno-stack-protector \
		-fcf-protection=branch -fno-jump-tables -fno-asynchronous-unwind-tables -fno-strict-aliasing -fno-addrsig \
		-c "$ROOT/tests/mockfreq/mockfreq.c" -o "$out/mockfreq.o"
	quietly ld -r "$out/mockfreq.o" -o "$out/mockfreq.ko"
	rm "$out/mockfreq.o"
}

# kernel_name ARGUMENT: prints the series that the user named, or the full path of their own image.
kernel_name() {
	if [[ $1 =~ $KERNEL_SERIES ]]; then
		echo "$1"
	elif [[ -f $1 && -r $1 ]]; then
		realpath -- "$1"
	else
		die "'$1' is neither a kernel series, such as 6.18, nor a readable kernel image"
	fi
}

ensure_kernel() {
	if [[ ! $1 =~ $KERNEL_SERIES ]]; then
		die "'$1' is not a kernel series, such as 6.18"
	elif [[ -d $CACHE/kernels/$1 ]]; then
		return
	elif ! is_like_debian; then
		die "kernels are fetched on Debian and its relatives only. Name an image that has sched_ext: --kernel /boot/vmlinuz-RELEASE"
	elif [[ $1 == 6.12 ]]; then
		ensure_packages "${KERNEL_BUILD_NEEDS[@]}"
		cached kernels/6.12 build_kernel_6_12
	else
		cached "kernels/$1" unpack_kernel "$1"
	fi
}
