package proc

import (
	"io/fs"
	"slices"
)

// containerMarks are left by Docker, Podman, systemd-nspawn, Apptainer and Kubernetes.
var containerMarks = []string{
	".dockerenv", "run/.containerenv", "run/systemd/container", ".singularity.d", "var/run/secrets/kubernetes.io",
}

// InContainer reports whether a root folder is known to be a container's.
func InContainer(fsys fs.FS) bool {
	// The first pid namespace has this number on every kernel.
	const hostPIDs = "pid:[4026531836]"
	if namespace, err := fs.ReadLink(fsys, "proc/self/ns/pid"); err == nil && namespace != hostPIDs {
		return true
	}
	return slices.ContainsFunc(containerMarks, func(mark string) bool {
		_, err := fs.Stat(fsys, mark)
		return err == nil
	})
}
