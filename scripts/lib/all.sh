# shellcheck shell=bash source-path=SCRIPTDIR
# The set-up that the scripts share.

set -euo pipefail
shopt -s inherit_errexit

lib=$(dirname "${BASH_SOURCE[0]}")
. "$lib/common.sh"
. "$lib/distributions.sh"
. "$lib/suites.sh"
. "$lib/tools.sh"
. "$lib/qemu.sh"
. "$lib/kernels.sh"
. "$lib/docs.sh"
. "$lib/install.sh"
. "$lib/containers.sh"

# scenarios ARGS...: runs the VM harness. It builds the programs and fetches the kernels that it needs.
scenarios() {
	(cd "$ROOT" && cargo test --release --workspace --test scenarios -- "$@")
}
