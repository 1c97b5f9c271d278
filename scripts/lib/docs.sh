# shellcheck shell=bash
# The generated parts of docs/. Each stands between the lines `<!-- begin NAME -->` and `<!-- end -->`.

# spliced PAGE NAME FILE: prints PAGE with the text of FILE as that part.
spliced() {
	grep -qxF "<!-- begin $2 -->" "$1" || die "$1 has no line <!-- begin $2 -->"
	awk -v begin="<!-- begin $2 -->" -v file="$3" '
		$0 == "<!-- end -->" { inside = 0 }
		!inside { print }
		$0 == begin { inside = 1; while ((getline line <file) > 0) print line }' "$1"
}

# splice PAGE NAME FILE: the same, in place.
splice() {
	local text
	text=$(spliced "$@")
	printf '%s\n' "$text" >"$1"
}

# for_each_settings_table COMMAND: calls COMMAND PAGE NAME FILE. The schedulers must be built.
for_each_settings_table() {
	local made policy
	made=$(mktemp -d)
	for policy in "$ROOT"/scheds/*; do
		policy=${policy##*/}
		"$TARGET/release/scx_$policy" --generate "$made"
		"$1" "$ROOT/docs/$policy.md" settings "$made/tables/$policy.md"
	done
	"$1" "$ROOT/docs/tuning.md" settings "$made/tables/common.md"
	rm -rf "$made"
}

ensure_not_stale() {
	spliced "$@" | diff -u "$1" - || die "$1 is stale: run scripts/generate"
}

# differing_rows <TABLE: keeps the rows of an interbench table in which two schedulers lie over 10
# points of % or 50 ms apart, and the headings of the loads that still have a row.
differing_rows() {
	awk -F ' [|] ' '
		/^[|] [*][*]/ { heading = $0; below = 1; next }
		!below { print; next }
		{
			least = most = $2 + 0
			for (i = 3; i <= NF; i++) {
				if ($i + 0 < least) least = $i + 0
				if ($i + 0 > most) most = $i + 0
			}
		}
		$1 !~ /the load/ && most - least > ($1 ~ /ms$/ ? 50 : 10) {
			if (heading) print heading
			heading = ""
			print
		}'
}
