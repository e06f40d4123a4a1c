package logs

import "bytes"

// notePod records the pod in a prefix of `kubectl logs --prefix`, which is [pod/NAME/CONTAINER].
func (r *Reader) notePod(line []byte) {
	const longestName = 253
	rest, inPod := bytes.CutPrefix(line, []byte("[pod/"))
	if !inPod {
		return
	}
	if r.Pods == nil {
		r.Pods = map[string]bool{}
	}
	if name, _, _ := bytes.Cut(rest, []byte("/")); len(name) <= longestName && !r.Pods[string(name)] && len(r.Pods) < maxProcesses {
		r.Pods[string(name)] = true
	}
}
