// Package nvsmi reads what nvidia-smi prints of the GPUs' health. It goes by headings and not by indentation, which a paste may lose.
package nvsmi

import (
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
	"fabricprobe/internal/pattern"
	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts"
)

// block is one GPU's values, each under "heading/name" and under its name alone. Of two alike the later counts,
// since a MIG instance's come before the GPU's own.
type block struct {
	address pcie.Address
	values  map[string]string
	pids    []int
	// complaint is what stood in the place of a value that could not be read.
	complaint string
}

// maxValues is several times what a GPU has.
const maxValues = 4096

// Parse reads the output of nvidia-smi -q, whole, narrowed with -d, or an excerpt, and of nvidia-smi nvlink --errorcounters.
// Listed is set if it found any of that.
func Parse(text string) facts.NVIDIA {
	nvidia := parseQuery(text)
	for _, counted := range parseLinkErrors(text) {
		if i := slices.IndexFunc(nvidia.GPUs, func(gpu gpuinfo.GPU) bool { return gpu.UUID == counted.UUID }); i >= 0 {
			nvidia.GPUs[i].Health.LinkErrors = counted.Health.LinkErrors
		} else if len(nvidia.GPUs) < facts.MaxGPUs {
			nvidia.Listed, nvidia.GPUs = true, append(nvidia.GPUs, counted)
		}
	}
	for _, troubled := range parseTroubles(text) {
		if nvidia.GPU(pcie.Address(troubled.Address)) == nil && len(nvidia.GPUs) < facts.MaxGPUs {
			nvidia.Listed, nvidia.Partial, nvidia.GPUs = true, true, append(nvidia.GPUs, troubled)
		}
	}
	return nvidia
}

func parseQuery(text string) (nvidia facts.NVIDIA) {
	blocks := []*block{{values: map[string]string{}}}
	heading, span, inside := "", "", true
	for line := range strings.Lines(withBreaks(text)) {
		line, current := strings.TrimSpace(strings.TrimLeft(line, "> ")), blocks[len(blocks)-1]
		name, value, isValue := cutValue(line)
		switch address, err := pcie.ParseAddress(strings.TrimPrefix(line, "GPU ")); {
		case strings.HasPrefix(line, "GPU ") && err == nil && len(blocks) <= facts.MaxGPUs:
			// A bug report, or someone who pastes two queries, has a GPU twice.
			if i := slices.IndexFunc(blocks, func(b *block) bool { return b.address == address }); i >= 0 {
				again := blocks[i]
				blocks = append(slices.Delete(blocks, i, i+1), again)
			} else {
				blocks = append(blocks, &block{address: address, values: map[string]string{}})
			}
			heading, inside = "", true
		case current.address != "" && (strings.HasPrefix(line, "______") || strings.HasPrefix(line, "```")): // Other output follows.
			inside = false
		case !inside:
		case isValue:
			// What grep leaves of several GPUs has no headings, so a value that comes again is the next one's.
			if current.address == "" && current.values[heading+"/"+name] != "" && len(blocks) <= facts.MaxGPUs {
				current = &block{values: map[string]string{}}
				blocks = append(blocks, current)
			}
			current.set(heading, name, value)
		case line == "Volatile" || line == "Aggregate":
			heading, span = line, line
		case line == "Single Bit" || line == "Double Bit":
			heading = span + " " + line
		case line != "":
			heading = strings.Replace(line, "Throttle", "Event", 1)
		}
	}
	head := blocks[0]
	headed := slices.ContainsFunc(blocks, func(b *block) bool { return b.address != "" })
	blocks = lists.Filter(blocks, func(b *block) bool { return b.address != "" || !headed && !reflect.ValueOf(b.health()).IsZero() })
	nvidia.Listed, nvidia.Driver = len(blocks) > 0, gpuinfo.Driver{Version: head.text("Driver Version"), CUDA: head.text("CUDA Version")}
	for i, b := range blocks {
		nvidia.GPUs = append(nvidia.GPUs, b.gpu(i))
	}
	attached, _ := head.number("Attached GPUs")
	nvidia.Partial = attached != len(blocks) || attached == 0
	return nvidia
}

// Where a web page has lost the line breaks, they go back after the usual values and around the headings that matter.
var (
	usualValue = pattern.New(`\s: (?:Not Active|Active|Yes|No|N/A|None|Enabled|Disabled|Default|Drain and Reset|Drain P2P|Reset|Reboot|` +
		`Completed|In Progress|Success|GPU-[\w-]+|\d[\w.:]*(?: MiB| us| W| C| MHz)?) `)
	usualHeading = pattern.New(`\b(GPU [[:xdigit:]]{4,8}:\S+|Volatile|Aggregate|Remapped Rows|Retired Pages|MIG Mode|` +
		`PCIe Generation|Link Width|(?:FB|BAR1|Protected) Memory Usage|Clocks (?:Event|Throttle) Reasons(?: Counters)?|` +
		`(?:GPU|Module) Power Readings|Temperature|Bank Remap Availability Histogram) +([A-Z])`)
	usualName = pattern.New(` (Driver Version|Product Brand|Compute Mode|GPU Recovery Action|VBIOS Version|Replays Since Reset) +: `)
)

func withBreaks(text string) string {
	const flattened = 4
	var broken strings.Builder
	for line := range strings.Lines(text) {
		if strings.Count(line, " : ") >= flattened {
			line = usualName().ReplaceAllString(usualValue().ReplaceAllString(line, "$0\n"), "\n$1 : ")
			for range 2 { // One heading may follow another.
				line = usualHeading().ReplaceAllString(line, "\n$1\n$2")
			}
		}
		broken.WriteString(line)
	}
	return broken.String()
}

func cutValue(line string) (name, value string, isValue bool) {
	name, value, isValue = strings.Cut(line+" ", ": ")
	return strings.Join(strings.Fields(name), " "), strings.TrimSpace(value), isValue && strings.TrimSpace(value) != ""
}

func (b *block) set(heading, name, value string) {
	if strings.Contains(value, "requires reset") || strings.Contains(value, "GPU is lost") {
		b.complaint = strings.Trim(value, "[]")
	}
	if pid, err := strconv.Atoi(value); err == nil && name == "Process ID" {
		b.pids = append(b.pids, pid)
	} else if name == "Type" && value == "G" && len(b.pids) > 0 { // It only draws.
		b.pids = b.pids[:len(b.pids)-1]
	}
	if len(b.values) < maxValues {
		b.values[name], b.values[heading+"/"+name] = value, value
	}
}

// text returns the first of the values that is known.
func (b *block) text(keys ...string) string {
	for _, key := range keys {
		if value := b.values[key]; value != "" && value != "N/A" && value != "Unknown Error" && value[0] != '[' && value != b.complaint {
			return value
		}
	}
	return ""
}

// number reads such as "16x", "700.00 W" or "0 us".
func (b *block) number(keys ...string) (n int, known bool) {
	text := b.text(keys...)
	n, err := strconv.Atoi(text[:len(text)-len(strings.TrimLeft(text, "0123456789"))])
	return max(n, 0), err == nil
}

func (b *block) orZero(keys ...string) int {
	n, _ := b.number(keys...)
	return n
}

func (b *block) space(heading string) *gpuinfo.Space {
	if total, known := b.number(heading + "/Total"); known {
		return &gpuinfo.Space{Total: int64(total) << 20, Used: int64(b.orZero(heading+"/Used")) << 20}
	}
	return nil
}

// asName turns such as "Drain and Reset" into "drain-and-reset".
func asName(words string) string { return strings.ReplaceAll(strings.ToLower(words), " ", "-") }

func (b *block) gpu(index int) gpuinfo.GPU {
	gpu := gpuinfo.GPU{
		Index: index, Address: string(b.address), Model: b.text("Product Name"), UUID: b.text("GPU UUID"), VBIOS: b.text("VBIOS Version"),
		Memory: b.space("FB Memory Usage"), BAR1: b.space("BAR1 Memory Usage"), PIDs: b.pids, Health: b.health(),
		Link: gpuinfo.Link{
			Gen: b.orZero("PCIe Generation/Current"), MaxGen: b.orZero("PCIe Generation/Max"),
			Width: b.orZero("Link Width/Current"), MaxWidth: b.orZero("Link Width/Max"),
		},
		Virtualization: gpuinfo.Virtualization(strings.Replace(asName(b.text("Virtualization Mode")), "host-vgpu", "vgpu-host", 1)),
	}
	gpu.ComputeMode, _, _ = strings.Cut(asName(b.text("Compute Mode")), "_")
	if replays, known := b.number("Replays Since Reset"); known {
		gpu.Replays = &replays
	}
	if mode := b.text("MIG Mode/Current"); mode != "" {
		gpu.MIG = new(mode == "Enabled")
	}
	states := []gpuinfo.FabricState{gpuinfo.FabricNotStarted, gpuinfo.FabricInProgress, gpuinfo.FabricCompleted}
	if state := gpuinfo.FabricState(asName(b.text("Fabric/State"))); slices.Contains(states, state) {
		gpu.Fabric.State = state
	}
	status := b.text("Fabric/Status")
	if word := strings.ToLower(status); gpu.Fabric.State == gpuinfo.FabricCompleted && !strings.Contains(word, "success") &&
		!strings.Contains(word, "supported") {
		gpu.Fabric.Error = status
	}
	if strings.Contains(b.complaint, "lost") {
		gpu.Failure = "nvidia-smi says: " + b.complaint
	}
	return gpu
}

var repairNames = []struct {
	key    string
	repair gpuinfo.Repair
}{
	{"Remapped Rows/Pending", gpuinfo.RemapPending}, {"Remapping Failure Occurred", gpuinfo.RemapFailed},
	{"Pending Page Blacklist", gpuinfo.RetirementPending}, {"Retired Pages/Pending", gpuinfo.RetirementPending},
	{"SRAM Threshold Exceeded", gpuinfo.SRAMThreshold}, {"Unrepairable Memory", gpuinfo.Unrepairable},
	{"Channel Repair Pending", gpuinfo.SparePending}, {"TPC Repair Pending", gpuinfo.SparePending},
}

func (b *block) health() gpuinfo.Health {
	health := gpuinfo.Health{Clocks: b.clocks()}
	if uncorrected, known := b.errors("Volatile", "Uncorrectable", "Double Bit"); known {
		health.ECC = &gpuinfo.ECC{Uncorrected: uncorrected}
		health.ECC.Corrected, _ = b.errors("Volatile", "Correctable", "Single Bit")
		health.ECC.UncorrectedEver, _ = b.errors("Aggregate", "Uncorrectable", "Double Bit")
	}
	if rows, known := b.number("Remapped Rows/Uncorrectable Error"); known {
		health.RemappedRows = &rows
	}
	for _, row := range repairNames {
		if b.text(row.key) == "Yes" {
			health.Repairs = lists.AddNew(health.Repairs, row.repair)
		}
	}
	switch action := asName(b.text("GPU Recovery Action")); {
	case strings.Contains(action, "reboot"):
		health.Recovery = gpuinfo.RecoverReboot
	case strings.Contains(action, "imex"):
		health.Recovery = "imex"
	case strings.Contains(b.complaint, "reset") || b.text("Reset Required") == "Yes" || strings.HasPrefix(action, "gpu-reset"):
		health.Recovery = gpuinfo.RecoverReset
	case b.text("Drain and Reset Recommended") == "Yes":
		health.Recovery = "drain-and-reset"
	case action == "none" || strings.Contains(action, "reset") || strings.Contains(action, "drain"):
		health.Recovery = gpuinfo.Recovery(action)
	}
	return health
}

// errors sums one kind of ECC error over SRAM and DRAM. Before Turing, the kinds are headings with a total each.
func (b *block) errors(span, kind, olderKind string) (sum uint64, known bool) {
	for _, key := range []string{"/SRAM " + kind, "/SRAM " + kind + " Parity", "/SRAM " + kind + " SEC-DED", "/DRAM " + kind,
		" " + olderKind + "/Total"} {
		count, has := b.number(span + key)
		sum, known = sum+uint64(count), known || has
	}
	return sum, known
}

var slowdownNames = []struct {
	reason          gpuinfo.Slowdown
	active, counter string
}{
	{gpuinfo.PowerCap, "SW Power Cap", "SW Power Capping"}, {gpuinfo.HardwareSlowdown, "HW Slowdown", ""},
	{gpuinfo.SoftwareThermal, "SW Thermal Slowdown", "SW Thermal Slowdown"},
	{gpuinfo.HardwareThermal, "HW Thermal Slowdown", "HW Thermal Slowdown"},
	{gpuinfo.PowerBrake, "HW Power Brake Slowdown", "HW Power Braking"},
}

func (b *block) clocks() *gpuinfo.Clocks {
	known := false
	clocks := &gpuinfo.Clocks{
		MHz: b.orZero("Clocks/SM"), MaxMHz: b.orZero("Max Clocks/SM"), Celsius: b.orZero("GPU Current Temp"),
		Watts:        b.orZero("GPU Power Readings/Current Power Limit", "Enforced Power Limit"),
		DefaultWatts: b.orZero("GPU Power Readings/Default Power Limit", "Power Readings/Default Power Limit"),
		SlowedFor:    map[gpuinfo.Slowdown]time.Duration{},
	}
	for _, row := range slowdownNames {
		state := b.text("Clocks Event Reasons/"+row.active, row.active)
		if known = known || strings.HasSuffix(state, "Active"); state == "Active" {
			clocks.Reasons = append(clocks.Reasons, row.reason)
		}
		if microseconds, counted := b.number("Clocks Event Reasons Counters/" + row.counter); counted {
			clocks.SlowedFor[row.reason] = time.Duration(microseconds) * time.Microsecond
		}
	}
	if !known {
		return nil
	}
	return clocks
}
