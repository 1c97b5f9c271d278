# shellcheck shell=bash
# Unpacks packages of any Debian suite into the cache, without touching the system's apt state.

# Whose packages are fetched.
DEB_ARCH=amd64
DEBIAN_KEYRING=/usr/share/keyrings/debian-archive-keyring.gpg
APT_TEMPLATE=/usr/share/python-apt/templates/Debian.info

# Prints the address of a Debian archive: the one in DEBIAN_MIRROR, or in Debian's own apt sources.
# The sources of its relatives name none, but python-apt-common knows the default.
debian_mirror() {
	if [[ -n ${DEBIAN_MIRROR:-} ]]; then
		echo "$DEBIAN_MIRROR"
	elif [[ $(os_release ID) == debian ]]; then
		# shellcheck disable=SC2016 # apt expands these fields.
		apt-get indextargets --no-release-info --format '$(REPO_URI) $(RELEASE)' |
			awk -v suite="$(os_release VERSION_CODENAME)" \
				'!found && ($2 == suite || $2 ~ /^(oldstable|stable|testing|unstable|sid)$/) { print $1; found = 1 }'
	else
		ensure_packages "python-apt-common:$APT_TEMPLATE"
		awk '$1 == "BaseURI:" && $2 !~ /security/ { print $2; exit }' "$APT_TEMPLATE"
	fi
}

# suite_apt SUITE TOOL ARGS...: runs an apt tool that sees only SUITE.
suite_apt() {
	local state=$CACHE/apt/$1-$DEB_ARCH tool=$2
	shift 2
	"$tool" -o Dir::Etc::SourceList="$state/sources.list" -o Dir::Etc::SourceParts=/dev/null \
		-o Dir::State::Lists="$state/lists" -o Dir::State::status=/dev/null -o Dir::Cache="$state/cache" \
		-o APT::Architecture="$DEB_ARCH" -o APT::Architectures="$DEB_ARCH" \
		-o APT::Sandbox::User="$(id -un)" -o Acquire::Languages=none -o Acquire::Retries=3 "$@"
}

# Refreshes a suite's index, unless that was done within the hour.
suite_update() {
	local suite=$1 state=$CACHE/apt/$1-$DEB_ARCH mirror
	mkdir -p "$state/lists/partial" "$state/cache"
	(
		flock 9
		[[ -n $(find "$state" -maxdepth 1 -name updated -mmin -60) ]] && exit
		ensure_packages "debian-archive-keyring:$DEBIAN_KEYRING"
		mirror=$(debian_mirror)
		[[ -n $mirror ]] || die "apt's sources name no Debian mirror. Name one in DEBIAN_MIRROR, then try again."
		echo "deb [arch=$DEB_ARCH signed-by=$DEBIAN_KEYRING] $mirror $suite main" >"$state/sources.list"
		quietly suite_apt "$suite" apt-get update --error-on=any ||
			die "cannot read Debian's $suite. Check the network, and that debian-archive-keyring is up to date."
		touch "$state/updated"
	) 9>"$state/lock"
}

# suite_unpack SUITE FOLDER PATTERN... -- PACKAGE...: unpacks the files that match a pattern.
suite_unpack() {
	local suite=$1 folder=$2 patterns=() deb
	shift 2
	while [[ $1 != -- ]]; do
		patterns+=("$1")
		shift
	done
	shift
	mkdir -p "$folder/debs"
	(cd "$folder/debs" && quietly suite_apt "$suite" apt-get download "$@") || die "cannot download $* from $suite"
	for deb in "$folder"/debs/*.deb; do
		dpkg-deb --fsys-tarfile "$deb" >"$deb.tar"
		tar -tf "$deb.tar" | { grep -E "$(IFS='|' && echo "${patterns[*]}")" || true; } |
			tar -xf "$deb.tar" -C "$folder" --no-same-owner --no-recursion -T -
	done
	rm -rf "$folder/debs"
}

# suite_unpack_program SUITE FOLDER PACKAGE PATTERN...: unpacks these files of a package and of all that it
# depends on. The libraries come along, since the host's may be older.
suite_unpack_program() {
	local suite=$1 folder=$2 package=$3 packages
	shift 3
	mapfile -t packages < <(suite_apt "$suite" apt-get -s --no-install-recommends install "$package" |
		awk '$1 == "Inst" && ($2 !~ /-dev$/ || $2 ~ /^libclang/) { print $2 }')
	((${#packages[@]})) || die "Debian's $suite has no $package"
	suite_unpack "$suite" "$folder" '^./usr/lib/x86_64-linux-gnu/' "$@" -- "${packages[@]}"
}

# write_launcher FILE WORDS [LINE]: a script beside an unpacked `usr` that runs WORDS with the libraries there.
# LINE comes first. In both, $usr is that folder and $lib that of the libraries.
write_launcher() {
	cat >"$1" <<-LAUNCHER
		#!/bin/sh
		usr=\$(dirname "\$0")/usr
		lib=\$usr/lib/x86_64-linux-gnu
		${3:-}
		exec "\$lib/ld-linux-x86-64.so.2" --library-path "\$lib" $2 "\$@"
	LAUNCHER
	chmod +x "$1"
}
