package source

import (
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"
	"time"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/read/jobsettings"
	"fabricprobe/probe/internal/read/proc"
)

// versionedModules are the drivers whose versions should agree across a cluster.
var versionedModules = []string{
	"nvidia", "amdgpu", "mlx5_core", "mlx4_core", "bnxt_re", "irdma", "efa", "ionic", "hfi1",
}

// peerMemoryMarks maps the files that NCCL and RCCL look for to the module that each proves.
var peerMemoryMarks = map[string]string{
	"sys/module/nvidia_peermem/version":            "nvidia_peermem",
	"sys/module/nv_peer_mem/version":               "nv_peer_mem",
	"sys/kernel/mm/memory_peers/nv_mem/version":    "nv_mem",
	"sys/kernel/mm/memory_peers/nv_mem_nc/version": "nv_mem",
	"sys/kernel/mm/memory_peers/amdkfd/version":    "amdkfd",
}

// hypervisorNames appear in the DMI vendor or product of guests that have no CPU flag to tell by.
var hypervisorNames = []string{"QEMU", "KVM", "VMware", "Virtual Machine", "Xen", "OpenStack", "Cloud Hypervisor", "Google Compute Engine"}

func readHost(fsys fs.FS) facts.Host {
	const dmi = "sys/class/dmi/id/"
	host := facts.Host{
		Product:    strings.TrimSpace(readText(fsys, dmi+"sys_vendor") + " " + readText(fsys, dmi+"product_name")),
		Cmdline:    readText(fsys, "proc/cmdline"),
		BootID:     readText(fsys, "proc/sys/kernel/random/boot_id"),
		Versions:   readVersions(fsys),
		PeerMemory: readPeerMemory(fsys),

		NVIDIAOptions: proc.NVIDIAOptions(readText(fsys, "proc/driver/nvidia/params")),
		GDRCopy:       exists(fsys, "sys/module/gdrdrv"),
	}
	if seconds, _, found := strings.Cut(readText(fsys, "proc/uptime"), " "); found {
		host.Uptime, _ = time.ParseDuration(seconds + "s")
	}
	host.Platform = readPlatform(fsys, host.Product)
	host.IOMMU = readIOMMU(fsys, host.Cmdline)
	return host
}

func readPlatform(fsys fs.FS, product string) facts.Platform {
	// Only x86 lists "flags", and there every hypervisor in use sets its own.
	if flags, ok := proc.Field(readStart(fsys, "proc/cpuinfo"), "flags"); ok {
		if slices.Contains(strings.Fields(flags), "hypervisor") {
			return facts.VM
		}
		return facts.BareMetal
	}
	switch {
	case slices.ContainsFunc(hypervisorNames, func(name string) bool { return strings.Contains(product, name) }),
		strings.HasPrefix(product, "Amazon EC2") && !strings.Contains(product, ".metal"):
		return facts.VM
	case product != "":
		return facts.BareMetal
	}
	return ""
}

// readIOMMU trusts the groups over the command line, since the kernel's default varies by build.
func readIOMMU(fsys fs.FS, cmdline string) facts.IOMMUMode {
	const groupsDir = "sys/kernel/iommu_groups"
	// Every group starts in the default mode, so a sample finds it on a machine with hundreds.
	const sample = 32
	groups, err := fs.ReadDir(fsys, groupsDir)
	if err == nil && len(groups) == 0 {
		return facts.IOMMUOff
	}
	translating, identity := 0, 0
	for _, group := range groups[:min(len(groups), sample)] {
		switch readText(fsys, path.Join(groupsDir, group.Name(), "type")) {
		case "DMA", "DMA-FQ":
			translating++
		case "identity":
			identity++
		}
	}
	switch {
	case translating > identity:
		return facts.IOMMUTranslating
	case identity > 0:
		return facts.IOMMUPassthrough
	}
	return iommuFromCmdline(cmdline, len(groups) > 0)
}

func iommuFromCmdline(cmdline string, hasGroups bool) facts.IOMMUMode {
	has := func(options ...string) bool {
		return slices.ContainsFunc(strings.Fields(cmdline), func(word string) bool { return slices.Contains(options, word) })
	}
	switch {
	case !hasGroups && has("iommu=off", "intel_iommu=off", "amd_iommu=off"):
		return facts.IOMMUOff
	case has("iommu=pt", "iommu.passthrough=1"):
		return facts.IOMMUPassthrough
	case has("intel_iommu=on", "iommu=nopt", "iommu.passthrough=0"):
		return facts.IOMMUTranslating
	}
	return ""
}

func readVersions(fsys fs.FS) map[string]string {
	versions := map[string]string{}
	if release := readText(fsys, "proc/sys/kernel/osrelease"); release != "" {
		versions[facts.VersionKernel] = release
	}
	for _, module := range versionedModules {
		if version := readText(fsys, "sys/module/"+module+"/version"); version != "" {
			versions[module] = version
		}
	}
	return versions
}

func readPeerMemory(fsys fs.FS) facts.Names {
	modules := facts.Names{Known: exists(fsys, "sys/module")}
	for mark, module := range peerMemoryMarks {
		if exists(fsys, mark) {
			modules.Known = true
			modules.List = lists.AddNew(modules.List, module)
		}
	}
	slices.Sort(modules.List)
	// nv_mem is the name under which either NVIDIA module registers.
	if len(modules.List) > 1 {
		modules.List = slices.DeleteFunc(modules.List, func(name string) bool { return name == "nv_mem" })
	}
	return modules
}

func readModuleFlavour(fsys fs.FS) facts.ModuleFlavour {
	switch banner := readText(fsys, "proc/driver/nvidia/version"); {
	case strings.Contains(banner, "Open Kernel Module"):
		return facts.OpenModule
	case strings.Contains(banner, "Kernel Module"):
		return facts.ProprietaryModule
	}
	return ""
}

func readHostName(fsys fs.FS) string {
	for _, name := range []string{"proc/sys/kernel/hostname", "etc/hostname", "sos_commands/host/hostname"} {
		if text := readText(fsys, name); text != "" && !strings.Contains(text, "\n") {
			return text
		}
	}
	return ""
}

// readText returns a small file's text, or nothing if it cannot be read.
func readText(fsys fs.FS, name string) string {
	data, err := fs.ReadFile(fsys, name)
	if err != nil {
		return ""
	}
	return strings.TrimSpace(string(data))
}

// readStart returns the start of a file that is slow to read whole, as /proc/cpuinfo is.
func readStart(fsys fs.FS, name string) string {
	const enough = 8 << 10
	file, err := fsys.Open(name)
	if err != nil {
		return ""
	}
	defer file.Close()
	data, _ := io.ReadAll(io.LimitReader(file, enough))
	return string(data)
}

func exists(fsys fs.FS, name string) bool {
	_, err := fs.Stat(fsys, name)
	return err == nil
}

func listNames(fsys fs.FS, dir string) []string {
	entries, _ := fs.ReadDir(fsys, dir)
	return lists.Map(entries, fs.DirEntry.Name)
}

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

// readLibraries looks where the dynamic loader would for NCCL's network plugins, libibverbs' providers,
// and the two libraries' versions. A source without libc holds no libraries at all, and so says nothing.
func readLibraries(fsys fs.FS, libraryPath []string, host *facts.Host) {
	var plugins facts.Names
	for _, dir := range libraryDirs(fsys, libraryPath) {
		for _, name := range listNames(fsys, dir) {
			if strings.HasPrefix(name, "libnccl-net") && strings.HasSuffix(name, ".so") {
				plugins.List = lists.AddNew(plugins.List, name)
				plugins.Known = true
			}
			plugins.Known = plugins.Known || name == "libc.so.6"
			if name == "libibverbs" {
				addProviders(&host.Providers, listNames(fsys, path.Join(dir, name))...)
			}
			addProviders(&host.Providers, name)
			for start, key := range versionedLibraries {
				version, ok := strings.CutPrefix(name, start)
				if ok && strings.Contains(version, ".") && host.Versions[key] == "" {
					host.Versions[key] = version
				}
			}
		}
	}
	slices.Sort(plugins.List)
	host.NetPlugins = plugins
	slices.Sort(host.Providers.List)
}

// addProviders picks out the files that are named like libmlx5-rdmav34.so.
func addProviders(providers *facts.Names, files ...string) {
	for _, file := range files {
		if name, _, found := strings.Cut(file, "-rdmav"); found && strings.HasSuffix(file, ".so") {
			providers.Known, providers.List = true, lists.AddNew(providers.List, strings.TrimPrefix(name, "lib"))
		}
	}
}

func libraryDirs(fsys fs.FS, libraryPath []string) (dirs []string) {
	const confDir = "etc/ld.so.conf.d"
	candidates := slices.Clone(libraryPath)
	for _, conf := range listNames(fsys, confDir) {
		if strings.HasSuffix(conf, ".conf") {
			candidates = append(candidates, strings.Split(readText(fsys, path.Join(confDir, conf)), "\n")...)
		}
	}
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
