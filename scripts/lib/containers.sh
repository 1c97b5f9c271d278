# shellcheck shell=bash
# Container images, and the Kubernetes that tests ours.

# pack_image TREE NAME FILE [OPTION...]: writes an OCI archive with TREE as its one layer. The options are umoci config's.
pack_image() {
	local tree=$1 name=$2 file=$3 work
	shift 3
	work=$(mktemp -d)
	tar -C "$tree" --sort=name --owner=0 --group=0 --numeric-owner -cf "$work/layer.tar" .
	quietly umoci init --layout "$work/layout"
	quietly umoci new --image "$work/layout:$name"
	quietly umoci raw add-layer --image "$work/layout:$name" "$work/layer.tar"
	quietly umoci config --image "$work/layout:$name" --config.env PATH=/usr/bin:/bin "$@"
	quietly umoci gc --layout "$work/layout"
	tar -C "$work/layout" -cf "$file" oci-layout index.json blobs
	rm -rf "$work"
}

KUBERNETES_VERSION=1.34.3

# conda-forge has Kubernetes, and a runc with the quadratic formula for cpu.weight. Debian has containerd.
fetch_kubernetes() {
	local folder=$1
	have micromamba || die "micromamba is missing. Install it, to fetch Kubernetes from conda-forge."
	step "Fetching Kubernetes $KUBERNETES_VERSION and containerd"
	quietly micromamba create -y -p "$folder/conda" --override-channels -c conda-forge \
		kubernetes-{node,server,client}="$KUBERNETES_VERSION" etcd runc=1.4
	suite_update trixie
	suite_unpack trixie "$folder" '^./usr/bin/(containerd|containerd-shim-runc-v2|ctr)$' -- containerd
}

# Fills $ROOT/target/kubernetes with what a node needs, for the scenarios of the `kubernetes` area.
stage_kubernetes() {
	local folder=$ROOT/target/kubernetes tools=$CACHE/tools/kubernetes tree
	is_like_debian || die "Kubernetes's scenarios run on Debian and its relatives only"
	ensure_packages "${IMAGE_NEEDS[@]}" "${VM_NEEDS[@]}" runc:runc
	cached tools/kubernetes fetch_kubernetes
	rm -rf "$folder"
	mkdir -p "$folder"/{bin,lib}
	cp "$tools"/usr/bin/* "$tools/conda/bin/kubelet" "$folder/bin"
	cp "$tools/conda/bin/runc" "$folder/bin/runc-conda"
	# That runc needs a newer one than Debian 12's.
	cp "$tools/conda/lib/libseccomp.so.2" "$folder/lib"
	cp "$(command -v runc)" "$folder/bin/runc-debian"
	mv "$("$ROOT/scripts/image" "$folder")" "$folder/scx-classics.tar"

	# The pods' sandbox, and their work.
	tree=$(mktemp -d)
	install -D "$(command -v busybox)" "$tree/bin/busybox"
	pack_image "$tree" localhost/busybox:1 "$folder/busybox.tar" --config.entrypoint busybox --config.cmd sleep --config.cmd 1d
	rm -rf "$tree"
}
