package pcie

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strconv"
	"strings"
	"sync"
)

const (
	devicesDir = "sys/bus/pci/devices"
	// readers is how many functions are read at once. A read may have to wake its device.
	readers = 8
)

// ReadSysfs reads the functions under sys/bus/pci/devices of fsys, which must
// implement [fs.ReadLinkFS] for the tree to be known. Only GPUs, network
// functions and the bridges above them are read in depth; other functions are
// classified and left asleep.
//
// A function that cannot be read is kept with what is known of it. The error
// matches [fs.ErrNotExist] if fsys has no PCI bus.
func ReadSysfs(fsys fs.FS) (Inventory, error) {
	entries, err := fs.ReadDir(fsys, devicesDir)
	if err != nil {
		return Inventory{}, fmt.Errorf("list PCI functions: %w", err)
	}
	if len(entries) > MaxFunctions {
		return Inventory{}, errTooMany
	}
	var functions []Function
	var dirs []sysfsDir
	for _, entry := range entries {
		if address, err := ParseAddress(entry.Name()); err == nil {
			functions = append(functions, Function{Address: address})
			dirs = append(dirs, sysfsDir{fsys, path.Join(devicesDir, entry.Name())})
		}
	}
	inParallel(len(dirs), func(i int) {
		dirs[i].locate(&functions[i])
		dirs[i].identify(&functions[i])
	})
	wanted := relevant(functions)
	inParallel(len(dirs), func(i int) {
		if wanted[functions[i].Address] {
			dirs[i].inspect(&functions[i])
		}
	})
	return newInventory(functions), nil
}

func inParallel(n int, do func(i int)) {
	var wg sync.WaitGroup
	for first := range min(n, readers) {
		wg.Go(func() {
			for i := first; i < n; i += readers {
				do(i)
			}
		})
	}
	wg.Wait()
}

// sysfsDir is one function's folder.
type sysfsDir struct {
	fsys fs.FS
	path string
}

// locate follows the link to the function's real folder, whose path spells out the tree.
func (d *sysfsDir) locate(f *Function) {
	target, err := fs.ReadLink(d.fsys, d.path)
	if err != nil {
		return
	}
	if resolved := path.Join(devicesDir, target); strings.HasPrefix(resolved, "sys/devices/") {
		d.path = resolved
	}
	above := path.Dir(path.Clean(target))
	// A VMD domain begins with a second "pci" folder, below the function that hosts it.
	f.Parent, _ = ParseAddress(path.Base(above))
	for part := range strings.SplitSeq(above, "/") {
		if bus, ok := strings.CutPrefix(part, "pci"); ok {
			if first, err := ParseAddress(bus + ":00.0"); err == nil {
				f.Root = first.bus()
				return
			}
		}
	}
}

// identify reads what the kernel has cached, which touches no device.
func (d *sysfsDir) identify(f *Function) {
	f.Class = ID(d.hex("class") >> 8 & 0xffff)
	if f.Class == classPeripheral || f.Class == classCounters {
		return // a CPU's own, and most of a server's functions
	}
	f.Vendor, f.Device = ID(d.hex("vendor")&0xffff), ID(d.hex("device")&0xffff)
	if f.Class == 0 {
		d.config(f)
	}
}

func (d *sysfsDir) inspect(f *Function) {
	d.config(f)
	if f.Link == nil && f.Type != Integrated && !f.Unresponsive {
		f.Link = d.link()
	}
	if f.SubVendor == 0 {
		f.SubVendor = ID(d.hex("subsystem_vendor") & 0xffff)
	}
	f.setNUMA(d.text("numa_node"))
	f.Errors = d.errorCounts()
	if f.isBridge() {
		return
	}
	if cpus := d.text("local_cpulist"); strings.Trim(cpus, "0123456789,-") == "" {
		f.CPUs = cpus
	}
	f.Driver = d.linkName("driver")
	f.VF = f.VF || d.linkName("physfn") != ""
	f.IOMMU = d.iommu()
}

func (d *sysfsDir) config(f *Function) {
	file, err := d.open("config")
	if err != nil {
		return
	}
	defer file.Close()
	r, ok := file.(io.ReaderAt)
	if !ok {
		data, _ := io.ReadAll(io.LimitReader(file, configSize)) // what did arrive is a cut-off read
		r = bytes.NewReader(data)
	}
	// The kernel's IDs and class stand: it corrects those of VFs and of quirky parts.
	known := *f
	decodeConfig(f, r)
	if known.Class != 0 && known.Vendor != 0 {
		f.Vendor, f.Device, f.Class = known.Vendor, known.Device, known.Class
	}
}

// link reads the attributes that the kernel shows to every user.
func (d *sysfsDir) link() *Link {
	width := func(name string) int {
		if n, err := strconv.Atoi(d.text(name)); err == nil && n > 0 && n <= 32 {
			return n
		}
		return 0 // unknown is 0, 63 or 255
	}
	link := Link{
		Speed: parseGen(d.text("current_link_speed")), Width: width("current_link_width"),
		MaxSpeed: parseGen(d.text("max_link_speed")), MaxWidth: width("max_link_width"),
	}
	if link == (Link{}) {
		return nil
	}
	return &link
}

func (d *sysfsDir) iommu() IOMMUMode {
	mode, group := d.text("iommu_group/type"), d.linkName("iommu_group")
	if mode == "" && group != "" {
		mode = (&sysfsDir{d.fsys, path.Join("sys/kernel/iommu_groups", group)}).text("type")
	}
	switch {
	case mode == "identity":
		return IOMMUIdentity
	case strings.HasPrefix(mode, "DMA"):
		return IOMMUTranslating
	case mode == "unmanaged":
		return IOMMUUnmanaged
	case mode != "" || group != "":
		return IOMMUPresent
	}
	return ""
}

func (d *sysfsDir) errorCounts() *ErrorCounts {
	correctable, nonFatal, fatal := d.text("aer_dev_correctable"), d.text("aer_dev_nonfatal"), d.text("aer_dev_fatal")
	if correctable == "" && nonFatal == "" && fatal == "" {
		return nil
	}
	total := counter(nonFatal, "TOTAL_ERR_NONFATAL")
	return &ErrorCounts{
		Correctable: counter(correctable, "TOTAL_ERR_COR"),
		NonFatal:    total - min(total, counter(nonFatal, "UnsupReq")),
		Fatal:       counter(fatal, "TOTAL_ERR_FATAL"),
	}
}

// counter finds the line "name count".
func counter(table, name string) uint64 {
	for line := range strings.Lines(table) {
		if value, ok := strings.CutPrefix(line, name+" "); ok {
			n, _ := strconv.ParseUint(strings.TrimSpace(value), 10, 64)
			return n
		}
	}
	return 0
}

// open refuses what is not a plain file: in a captured folder, opening a pipe would block.
func (d *sysfsDir) open(name string) (fs.File, error) {
	name = d.path + "/" + name
	info, err := fs.Stat(d.fsys, name)
	if err != nil {
		return nil, err
	}
	if !info.Mode().IsRegular() {
		return nil, errors.ErrUnsupported
	}
	return d.fsys.Open(name)
}

// text returns an attribute, or "" if it is unreadable.
func (d *sysfsDir) text(name string) string {
	file, err := d.open(name)
	if err != nil {
		return ""
	}
	defer file.Close()
	const pageSize = 4096
	data, err := io.ReadAll(io.LimitReader(file, pageSize))
	if err != nil {
		return ""
	}
	return strings.Trim(string(data), " \r\n\x00")
}

func (d *sysfsDir) hex(name string) uint64 {
	return parseNumber(strings.TrimPrefix(d.text(name), "0x"), 16, 32)
}

// linkName returns the last element of a link's target, or "".
func (d *sysfsDir) linkName(name string) string {
	target, err := fs.ReadLink(d.fsys, d.path+"/"+name)
	if err != nil {
		return ""
	}
	return path.Base(target)
}
