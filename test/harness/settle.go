package harness

// Settle returns a script that waits for stand-ins for ranks, and exits with 1 if one ends. Each must be asleep
// in sleep, computing in awk, or a stopped sh. Before that, its name and environment may be its parent's, or half set up.
func Settle(pids string) string {
	return "for pid in " + pids + `; do until grep -qsE '\(sleep\) S|\(awk\) R|\(sh\) T' /proc/$pid/stat; do
[ -e /proc/$pid ] || exit 1; sleep 0.02; done; done`
}
