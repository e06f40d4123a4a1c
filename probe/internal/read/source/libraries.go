package source

import (
	"io/fs"
	"path"
	"slices"
	"strings"

	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/read/jobsettings"
)

// maxLibraryDirs bounds a library path, which comes from files and a job's environment.
const maxLibraryDirs = 256

var standardLibraryDirs = []string{
	"/usr/local/lib", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib/powerpc64le-linux-gnu",
	"/usr/lib64", "/usr/lib", "/lib/x86_64-linux-gnu", "/lib/aarch64-linux-gnu", "/lib64",
}

// versionedLibraries maps the start of a library's real file name to its key in Host.Versions.
var versionedLibraries = map[string]string{
	"libibverbs.so.": facts.VersionLibibverbs,
	"libnccl.so.":    facts.VersionNCCL,
}

// readLibraries looks where the dynamic loader would for NCCL's network plugins and the versions
// of libibverbs and NCCL. A source without libc holds no libraries at all, and so says nothing.
func readLibraries(fsys fs.FS, libraryPath []string, host *facts.Host) {
	var plugins facts.Names
	for _, dir := range libraryDirs(fsys, libraryPath) {
		for _, name := range listNames(fsys, dir) {
			if strings.HasPrefix(name, "libnccl-net") && strings.HasSuffix(name, ".so") {
				plugins.List = append(plugins.List, name)
				plugins.Known = true
			}
			plugins.Known = plugins.Known || name == "libc.so.6"
			for start, key := range versionedLibraries {
				version, ok := strings.CutPrefix(name, start)
				if ok && strings.Contains(version, ".") && host.Versions[key] == "" {
					host.Versions[key] = version
				}
			}
		}
	}
	slices.Sort(plugins.List)
	plugins.List = slices.Compact(plugins.List)
	host.NetPlugins = plugins
}

func libraryDirs(fsys fs.FS, libraryPath []string) []string {
	const confDir = "etc/ld.so.conf.d"
	candidates := slices.Clone(libraryPath)
	for _, conf := range listNames(fsys, confDir) {
		if strings.HasSuffix(conf, ".conf") {
			candidates = append(candidates, strings.Split(readText(fsys, path.Join(confDir, conf)), "\n")...)
		}
	}
	var dirs []string
	for _, candidate := range append(candidates[:min(len(candidates), maxLibraryDirs)], standardLibraryDirs...) {
		dir, absolute := strings.CutPrefix(path.Clean(strings.TrimSpace(candidate)), "/")
		if absolute && dir != "" && !slices.Contains(dirs, dir) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

func readNCCLConf(fsys fs.FS) []string {
	data, _ := fs.ReadFile(fsys, "etc/nccl.conf")
	return jobsettings.ConfLines(string(data))
}
