refuse() {
	echo "fabricprobe: $*" >&2
	exit 2
}

# receive SYSTEM SIZE SHA256 FOLDER READY ARGUMENT...
# Prints READY, reads a program from standard input, and runs it on the rest of that.
receive() {
	system=$1 size=$2 sum=$3 base=${4:-${TMPDIR:-/tmp}} ready=$5
	shift 5
	case $base in "~/"*) base=$HOME/${base#??} ;; esac
	elsewhere="name another folder there with --remote-path"
	for tool in uname mktemp chmod rm head sha256sum; do
		command -v $tool >/dev/null || refuse "--copy needs $tool at the far end"
	done
	[ "$(uname -sm)" = "$system" ] ||
		refuse "this binary is for $system, and the far end is $(uname -sm): install the release for it there"

	folder=
	trap '[ -z "$folder" ] || rm -rf -- "$folder"' EXIT
	trap 'exit 2' HUP INT TERM PIPE
	made=$(mktemp -d -- "$base/fabricprobe.XXXXXXXX" 2>&1) || refuse "cannot make a folder in $base: $elsewhere ($made)"
	folder=$made file=$made/fabricprobe
	why=$({ : >"$file" && chmod 700 -- "$file"; } 2>&1) || refuse "cannot write in $base: $elsewhere ($why)"
	[ -x "$file" ] || refuse "no program may run from $base, as it is mounted noexec: $elsewhere"

	# The file loses its name while it is still empty, so not even SIGKILL leaves it behind. NFS keeps the folder until the trap.
	exec 3>"$file" 4<"$file"
	rm -rf -- "$folder" 2>/dev/null
	printf "$ready"
	why=$(head -c "$size" 2>&1 >&3) || refuse "the copy of $size bytes does not fit in $base: $elsewhere (${why:-over the limit on files})"
	exec 3>&-
	[ "$(sha256sum <&4)" = "$sum  -" ] ||
		refuse "the copy did not arrive whole: the command that reaches the far end must pass its input on unchanged, with no terminal"

	/proc/self/fd/4 "$@"
	status=$?
	exec 4<&-
	exit $status
}
