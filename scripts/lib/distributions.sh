# shellcheck shell=bash
# Which distribution this is, and what it calls Debian's packages.

os_release() {
	sed -n "s/^$1=//p" /etc/os-release 2>/dev/null | tr -d "\"'"
}

# Prints debian, fedora, suse or arch for those and their relatives; otherwise nothing.
family() {
	case " $(os_release ID) $(os_release ID_LIKE) " in
	*" debian "* | *" ubuntu "*) echo debian ;;
	*" fedora "* | *" rhel "*) echo fedora ;;
	*" suse "* | *" opensuse "*) echo suse ;;
	*" arch "*) echo arch ;;
	esac
}

is_like_debian() {
	[[ $(family) == debian ]]
}

declare -A INSTALLERS=([fedora]='dnf install' [suse]='zypper install' [arch]='pacman -S --needed')

# The packages whose names differ. N stands for LLVM's version.
PACKAGE_NAMES='
debian                     fedora                     suse                                 arch
bpftool                    bpftool                    bpftool                              bpf
busybox-static             busybox                    busybox-static                       busybox
clang-N                    clang                      clang                                clang
clang-format-19            clang19-tools-extra        clang19                              clang19
dropbear-bin               dropbear                   dropbear                             dropbear
libclang-N-dev             clang-devel                clang-devel                          clang
libelf-dev                 elfutils-libelf-devel      libelf-devel                         libelf
libseccomp-dev             libseccomp-devel           libseccomp-devel                     libseccomp
llvm-N                     llvm                       llvm                                 llvm
ninja-build                ninja-build                ninja                                ninja
openssh-client             openssh-clients            openssh-clients                      openssh
pkg-config                 pkgconf-pkg-config         pkgconf-pkg-config                   pkgconf
prometheus                 golang-github-prometheus   golang-github-prometheus-prometheus  prometheus
protobuf-compiler          protobuf-compiler          protobuf-devel                       protobuf
python3-prometheus-client  python3-prometheus_client  python3-prometheus-client            python-prometheus_client
qemu-system-x86            qemu-system-x86-core       qemu-x86                             qemu-system-x86
rpm                        rpm-build                  rpm-build                            rpm-tools
rt-tests                   realtime-tests             rt-tests                             rt-tests
shellcheck                 ShellCheck                 ShellCheck                           shellcheck
xz-utils                   xz                         xz                                   xz
zlib1g-dev                 zlib-devel                 zlib-devel                           zlib
'

# install_advice PACKAGE...: says how to get these of Debian's, where the scripts do not install them.
install_advice() {
	local family names
	family=$(family)
	if [[ -z $family ]]; then
		echo "Install what Debian calls: ${*//-N/-19}"
		return
	fi
	names=$(awk -v family="$family" -v wanted="$*" '
		$1 == "debian" { for (i = 1; i <= NF; i++) if ($i == family) column = i }
		NF { name[$1] = $column }
		END {
			count = split(wanted, packages)
			for (i = 1; i <= count; i++) {
				theirs = packages[i] in name ? name[packages[i]] : packages[i]
				if (!seen[theirs]++) printf " %s", theirs
			}
		}' <<<"$PACKAGE_NAMES")
	echo "Run: sudo ${INSTALLERS[$family]}$names"
}

# The LLVM to install with apt: the one that the tests use, or else the oldest that will do.
offered_llvm() {
	local offered version
	offered=$(apt-cache pkgnames clang-)
	for version in 19 18 {20..40}; do
		grep -qxF "clang-$version" <<<"$offered" && echo "$version" && return
	done
	return 1
}
