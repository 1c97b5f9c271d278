# shellcheck shell=bash
# The host's tools. A need is `PACKAGE:PROBE`: Debian's package, and a command, path, `FILE.h` or
# `MODULE.py` that shows it to be there. N stands for a version of LLVM, and distributions.sh has
# other distributions' names.

# shellcheck disable=SC2034 # The scripts choose among these lists.
{
	BUILD_NEEDS=(gcc:cc make:make pkg-config:pkg-config clang-N:clang llvm-N:clang libclang-N-dev:clang
		libelf-dev:libelf.h zlib1g-dev:zlib.h)
	VM_NEEDS=(qemu-system-x86:qemu-system-x86_64 busybox-static:busybox xz-utils:xz zstd:zstd)
	LINT_NEEDS=(clang-format-19:clang-format-19 shellcheck:shellcheck)
	# What scenarios run, in the guest or beside it.
	SCENARIO_NEEDS=(stress-ng:stress-ng rt-tests:hackbench bpftool:bpftool prometheus:promtool
		python3-prometheus-client:prometheus_client.py curl:curl openssl:openssl redis-tools:redis-cli)
	# What only a full run uses: a browser for scx_ab's page, a fleet's tools, and a real systemd.
	FULL_NEEDS=(chromium:chromium ansible-core:ansible-playbook openssh-client:ssh dropbear-bin:dropbearkey
		systemd:systemctl)
	KERNEL_BUILD_NEEDS=(gcc:cc make:make flex:flex bison:bison bc:bc pahole:pahole libelf-dev:libelf.h
		libssl-dev:openssl/opensslv.h xz-utils:xz python3:python3)
	MESON_NEEDS=(meson:meson ninja-build:ninja)
	DEB_NEEDS=(dpkg-dev:dpkg-shlibdeps)
	RPM_NEEDS=(rpm:rpmbuild)
	IMAGE_NEEDS=(umoci:umoci)
	PROGRAM_NEEDS=(postgresql:pg_ctlcluster nginx:nginx wrk:wrk tcc:tcc)
	ARM64_NEEDS=(gcc-aarch64-linux-gnu:aarch64-linux-gnu-gcc libc6-dev-arm64-cross:/usr/aarch64-linux-gnu/lib/libc.so
		qemu-system-arm:qemu-system-aarch64 cpio:cpio xz-utils:xz)
	PEER_NEEDS=(libseccomp-dev:seccomp.h protobuf-compiler:protoc)
}

CLANG=${BPF_CLANG:-$ROOT/userspace/bpf-build/find-clang}

is_met() {
	local package=${1%%:*} probe=${1#*:}
	if is_like_debian && [[ $package == lib*-dev ]]; then
		grep -qx installed <(dpkg-query -W -f '${db:Status-Status}\n' "${package/-N-/-[0-9]*-}" 2>/dev/null)
	elif [[ $probe == clang ]]; then
		"$CLANG" --version &>/dev/null
	elif [[ $probe == *.py ]]; then
		/usr/bin/python3 -c "import ${probe%.py}" &>/dev/null
	elif [[ $probe == /* ]]; then
		[[ -e $probe ]]
	elif [[ $probe == *.h ]]; then
		[[ -f /usr/include/$probe ]]
	else
		have "$probe"
	fi
}

# ensure_packages NEED...
ensure_packages() {
	local need llvm packages=() probes=()
	for need; do
		is_met "$need" && continue
		packages+=("${need%%:*}")
		probes+=("${need#*:}")
	done
	((${#packages[@]})) || return 0
	is_like_debian ||
		die "these are missing: $(printf '%s\n' "${probes[@]}" | uniq | sed 's/^clang$/& (18 or later)/' | xargs). $(install_advice "${packages[@]}")"
	llvm=$(offered_llvm) || llvm=19
	confirm "Install the packages ${packages[*]/-N/-$llvm}?" || die "cannot go on without: ${packages[*]/-N/-$llvm}"
	# One broken third-party source must not stop us: the installation fails if it mattered.
	quietly as_root apt-get update || true
	[[ ${packages[*]} != *-N* ]] || llvm=$(offered_llvm) ||
		die "apt offers no clang 18 or later. Add a source that has one, such as LLVM's own, then try again."
	packages=("${packages[@]/-N/-$llvm}")
	step "Installing ${packages[*]}"
	# Debian starts a package's service on installation, and nobody asked for a server.
	for need in prometheus postgresql nginx; do
		[[ " ${packages[*]} " == *" $need "* && -d /run/systemd/system ]] || continue
		quietly as_root systemctl mask "$need.service"
		step "$need.service is masked, so that it does not start; \`systemctl unmask $need\` undoes that"
	done
	quietly as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends "${packages[@]}" ||
		die "apt could not install ${packages[*]}"
}

rust_is_at_least() {
	local version
	version=$(cd "$ROOT" && rustc --version 2>/dev/null | cut -d' ' -f2) && have cargo &&
		printf '%s\n' "$1" "$version" | sort -VC
}

# Leaves the user's default toolchain alone: a newer one is chosen for this run only.
ensure_rust() {
	local wanted
	wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$ROOT/Cargo.toml")
	rust_is_at_least "$wanted" && return
	if ! have rustup; then
		# Debian's rustup, from Debian 13 on, would replace an installed rustc.
		if have rustc || ! is_like_debian || ! apt-cache show rustup &>/dev/null; then
			die "Rust $wanted or later is missing. Install rustup (https://rustup.rs), then try again."
		fi
		ensure_packages rustup:rustup
	fi
	export RUSTUP_TOOLCHAIN=$wanted
	rustup toolchain list | grep -q "^$wanted" && return
	confirm "Install Rust $wanted with rustup?" || die "cannot go on without Rust $wanted or later"
	step "Installing Rust $wanted"
	rustup toolchain install --profile minimal --no-self-update "$wanted"
	rust_is_at_least "$wanted" || die "an older rustc comes before rustup's on the PATH: $(command -v rustc)"
}

ensure_rust_linters() {
	cargo fmt --version &>/dev/null && cargo clippy --version &>/dev/null && return
	have rustup || die "rustfmt or clippy is missing: install both for your Rust"
	confirm "Install rustfmt and clippy with rustup?" || die "cannot go on without rustfmt and clippy"
	rustup component add rustfmt clippy
}

declare -A CARGO_TOOLS=([cargo-deny]=0.19.0 [cargo-fuzz]=0.13.1)

fetch_cargo_tool() {
	local name=$1 folder=$2
	step "Installing $name"
	# conda-forge's build, where there is one, spares minutes of compiling.
	if have micromamba && micromamba create -qy -p "$folder/conda" -c conda-forge "$name=${CARGO_TOOLS[$name]}" &>/dev/null; then
		install -D "$folder/conda/bin/$name" "$folder/bin/$name"
	else
		quietly cargo install --locked --root "$folder" "$name" --version "${CARGO_TOOLS[$name]}"
	fi
}

ensure_cargo_tool() {
	cached "tools/$1" fetch_cargo_tool "$1"
	PATH=$CACHE/tools/$1/bin:$PATH
}

build_peer() {
	local name=$1 folder=$2
	step "Building $name (once; a few minutes)"
	# The peers have most of their dependencies in common.
	BPF_CLANG=$CLANG quietly cargo install --locked --root "$folder" --target-dir "$CACHE/src/peers" \
		"$name" --version "${PEERS[$name]}"
}

# The schedulers that benchmarks compare with, and their versions.
declare -A PEERS=([scx_bpfland]=1.1.4 [scx_cosmos]=1.1.7 [scx_flash]=1.1.4 [scx_lavd]=1.1.4)

ensure_peer() {
	[[ -v PEERS[$1] ]] || die "$1 is neither a program of this workspace nor one of the peers: ${!PEERS[*]}"
	ensure_packages "${BUILD_NEEDS[@]}" "${PEER_NEEDS[@]}"
	cached "peers/$1" build_peer "$1"
}
