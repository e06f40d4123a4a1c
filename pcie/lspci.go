package pcie

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"fabricprobe/internal/decode"
	"fabricprobe/internal/lists"
)

// MaxTextBytes is the most lspci output that ParseLspci takes.
const MaxTextBytes = 128 << 20

// ErrNotLspci says that the text is no form of lspci output.
var ErrNotLspci = errors.New("not lspci output")

const recapture = `capture it with "sudo lspci -vvv -nn -D"`

// ParseLspci reads the output of lspci -vvv or lspci -xxxx, with or without
// -D, -n, -nn and -PP, as it is pasted or saved: in UTF-8, or UTF-16 with a
// byte order mark, with any line ends and indentation, quoted, coloured, and among
// other text. Where a function has both text and at least 256 bytes of hex, the hex counts as far as it goes.
//
// Forms that lack the facts, such as plain lspci and lspci -t, are refused by name.
func ParseLspci(text []byte) (Inventory, error) {
	var clean string
	if len(text) <= MaxTextBytes {
		clean = plainText(text)
	}
	if size := max(len(text), len(clean)); size > MaxTextBytes {
		return Inventory{}, fmt.Errorf("lspci output of %d MiB is over the limit of %d MiB", size>>20, MaxTextBytes>>20)
	}
	var p lspciParser
	for line := range strings.Lines(clean) {
		p.line++
		if err := p.parse(line); err != nil {
			return Inventory{}, fmt.Errorf("lspci output, line %d: %w", p.line, err)
		}
	}
	if !p.detailed {
		return Inventory{}, p.refusal(clean)
	}
	// A paste that stops inside a port's paragraph may have stopped short of its ACS.
	last, closed := p.entries[len(p.entries)-1], p.closed || p.entries[len(p.entries)-1].Driver != ""
	if last.isBridge() && last.ACS == nil && !strings.HasSuffix(clean, "\n\n") {
		last.text.partial = true
	}
	entries, err := merge(p.entries)
	if err != nil {
		return Inventory{}, err
	}
	if len(entries) == 0 {
		return Inventory{}, ErrNotLspci
	}
	inv := newInventory(place(entries))
	inv.DeadEnds = deadEnds(entries)
	if slices.Contains(entries, last) && endsEarly(entries, last, closed) {
		inv.DeadEnds = lists.AddNew(inv.DeadEnds, last.Address)
	}
	return inv, nil
}

// entry is one function's paragraph.
type entry struct {
	Function
	buses busRange
	// line is that of its title, and lines counts those that follow.
	line, lines int
	hex         []byte
	text        textState
}

type lspciParser struct {
	entries   []*entry
	line      int
	host      string // what pdsh or clush put before each line
	detailed  bool   // some function has more than its title
	closed    bool   // an empty line has ended the last paragraph
	elsewhere bool   // what follows it is not lspci's
}

func (p *lspciParser) parse(raw string) error {
	line, err := p.stripHost(strings.TrimSpace(strings.TrimLeft(raw, " \t>")))
	if err != nil {
		return err
	}
	if address, title, ok := cutAddress(line); ok {
		if len(p.entries) == MaxFunctions {
			return errTooMany
		}
		e := &entry{Function: Function{Address: address}, line: p.line}
		e.parseTitle(title)
		p.entries, p.closed, p.elsewhere = append(p.entries, e), false, false
		return nil
	}
	if isShortPath(line) {
		return errors.New("lspci -P leaves out bus numbers; " + recapture)
	}
	// A rule or a shell prompt starts the output of something else, as in nvidia-bug-report.log.
	p.elsewhere = p.elsewhere || strings.HasPrefix(line, "________") || strings.HasPrefix(line, "```") || strings.HasPrefix(line, "$ ")
	if len(p.entries) == 0 || p.elsewhere {
		p.closed = true
		return nil
	}
	e, last := p.entries[len(p.entries)-1], !strings.HasSuffix(raw, "\n")
	if p.closed = p.closed || line == "" && !last; !p.closed {
		e.lines++
	}
	key, value, _ := strings.Cut(line, ":")
	if len(key) >= 2 && len(key) <= 3 && key[len(key)-1] == '0' && isHex(key) && value != "" && isBlank(value[0]) {
		// A paste may end anywhere; what it lacks stays unknown. Other tools print rows that start alike.
		before := len(e.hex)
		err := e.parseHex(key, value)
		if err != nil && p.closed && (before == 0 || before == standardSize || before == configSize) {
			e.hex = e.hex[:before]
			return nil
		}
		if p.detailed = true; last {
			return nil
		}
		return err
	}
	if last && (key == "LnkCap" || key == "LnkSta") {
		return nil // "Width x1" may be the start of "Width x16"
	}
	p.detailed = e.parseDetail(key, strings.TrimSpace(value)) || p.detailed
	return nil
}

// stripHost removes a leading "node1: ", once a title has shown that lines have one.
func (p *lspciParser) stripHost(line string) (string, error) {
	first, rest := cutField(line)
	if first == p.host {
		return rest, nil
	}
	if !strings.HasSuffix(first, ":") || p.host == "" && len(p.entries) > 0 {
		return line, nil
	}
	if _, title, ok := cutAddress(rest); !ok || !strings.Contains(title, ": ") {
		return line, nil
	}
	if p.host != "" {
		return "", fmt.Errorf("it mixes the hosts %.40q and %.40q; give each its own file",
			strings.TrimSuffix(p.host, ":"), strings.TrimSuffix(first, ":"))
	}
	p.host = first
	return rest, nil
}

func cutField(s string) (first, rest string) {
	for i := range len(s) {
		if isBlank(s[i]) {
			return s[:i], strings.TrimSpace(s[i:])
		}
	}
	return s, ""
}

// cutAddress splits a title line. Under -PP its first field is a path of addresses.
func cutAddress(line string) (address Address, title string, ok bool) {
	field, title := cutField(line)
	if len(field) < len("00:00.0") || field[len(field)-2] != '.' || title == "" {
		return "", "", false
	}
	top, _, isPath := strings.Cut(field, "/")
	address, err := ParseAddress(top)
	if err == nil && isPath {
		address, err = ParseAddress(address.domain() + ":" + field[strings.LastIndexByte(field, '/')+1:])
	}
	return address, title, err == nil
}

// isShortPath recognises a title such as "00:01.0/00.0 3D controller: ...".
func isShortPath(line string) bool {
	field, title := cutField(line)
	top, _, isPath := strings.Cut(field, "/")
	if !isPath || !strings.Contains(title, ": ") {
		return false
	}
	_, err := ParseAddress(top)
	return err == nil
}

func (e *entry) parseHex(key, value string) error {
	if offset, _ := strconv.ParseUint(key, 16, 16); int(offset) != len(e.hex) {
		return fmt.Errorf("the hex dump of %s goes on at offset %s, where %02x was due", e.Address, key, len(e.hex))
	}
	const rowBytes = 16
	if len(e.hex) == standardSize {
		e.hex = slices.Grow(e.hex, configSize-standardSize)
	}
	for n := 0; ; n++ {
		for value != "" && isBlank(value[0]) {
			value = value[1:]
		}
		if value == "" {
			return nil
		}
		if n == rowBytes || len(value) < 2 || !isHex(value[:2]) || len(value) > 2 && !isBlank(value[2]) {
			word, _ := cutField(value)
			return fmt.Errorf("the hex dump of %s has %.20q in a row that takes 16 bytes", e.Address, word)
		}
		e.hex, value = append(e.hex, nibble(value[0])<<4|nibble(value[1])), value[2:]
	}
}

func isBlank(c byte) bool { return c == ' ' || c == '\t' }

// nibble returns the value of a hex digit.
func nibble(c byte) byte { return c&0xf + 9*(c>>6) }

// refusal says what the text is, given that it holds no details.
func (p *lspciParser) refusal(text string) error {
	var form string
	switch {
	case strings.Contains(text, "-[0000:") || strings.Contains(text, "-+-00.0"):
		form = "lspci -t output, which shows only the tree"
	case strings.Contains(text, "Slot:") && strings.Contains(text, "\nClass:"),
		len(p.entries) > 0 && p.entries[0].text.machineReadable:
		form = "lspci -m output, which only names the devices"
	case len(p.entries) > 0 && p.entries[0].text.titled:
		form = "plain lspci output (no -vvv), which only names the devices"
	case strings.Contains(text, "ACSCtl:") || strings.Contains(text, "LnkSta:"):
		form = "lspci output without the lines that name the devices"
	case strings.ContainsRune(text[:min(len(text), 2)], 0):
		return fmt.Errorf("%w: it is binary data, or UTF-16 without a byte order mark; save it as UTF-8", ErrNotLspci)
	default:
		return ErrNotLspci
	}
	return fmt.Errorf("this is %s; %s", form, recapture)
}

// finish settles the function from its text and hex.
func (e *entry) finish() {
	e.finishText()
	if len(e.hex) < headerSize || len(e.hex) < standardSize && e.text.verbose {
		return
	}
	f := Function{
		Address: e.Address, Vendor: e.Vendor, Device: e.Device, Class: e.Class,
		Name: e.Name, Driver: e.Driver, NUMA: e.NUMA, IOMMU: e.IOMMU,
	}
	e.buses = decodeConfig(&f, bytes.NewReader(e.hex))
	if f.Extent != Full && e.Extent == Full { // lspci -xxx stops before the extended capabilities, which the text has.
		f.Extent, f.ACS, f.AER, f.ATS, f.VF = e.Extent, e.ACS, e.AER, e.ATS, e.VF
	} else if f.Extent != Full {
		f.ACS = e.ACS
	}
	e.Function = f
}

// rank orders two listings of one function by how much they tell.
func (e *entry) rank() int {
	return map[Extent]int{HeaderOnly: 1, Standard: 2, Full: 3}[e.Extent]
}

// merge keeps the fullest listing of each function, since people paste the
// output of several commands together. Listings that disagree are refused.
func merge(all []*entry) ([]*entry, error) {
	var entries []*entry
	index := make(map[Address]int, len(all))
	for _, e := range all {
		if !e.text.titled && !e.text.verbose && e.hex == nil {
			continue // prose that begins with an address
		}
		e.finish()
		i, seen := index[e.Address]
		if !seen {
			index[e.Address] = len(entries)
			entries = append(entries, e)
			continue
		}
		first := entries[i]
		if first.contradicts(e) {
			return nil, fmt.Errorf("lspci output lists %s differently on lines %d and %d; "+
				"give each machine, or each run, its own file", e.Address, first.line, e.line)
		}
		// Hex alone has no NUMA node or driver.
		if e.rank() > first.rank() || e.rank() == first.rank() && e.text.verbose {
			entries[i] = e
		}
	}
	return entries, nil
}

func (e *entry) contradicts(other *entry) bool {
	differ := func(a, b ID) bool { return a != 0 && b != 0 && a != b }
	return differ(e.Vendor, other.Vendor) || differ(e.Device, other.Device) ||
		e.ACS != nil && other.ACS != nil && *e.ACS != *other.ACS ||
		e.Link != nil && other.Link != nil && e.Link.Width != other.Link.Width
}

var (
	terminalCodes = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`\x1b\[[0-9;?]*[ -/]*[@-~]|\x1b\][^\a\x1b\n]*(\a|\x1b\\)`)
	})
	// What editors, mail and web pages put in place of line ends, spaces and minus signs, or unseen within the text.
	substitutes = strings.NewReplacer(
		"\r\r\n", "\n", "\r\n", "\n", "\r", "\n", "\ufeff", "", "\u200b", "",
		"\u00a0", " ", "\u202f", " ", "\u2212", "-", "\u2013", "-", "\u2011", "-",
	)
)

// plainText undoes what happens to a command's output on its way through terminals and tickets.
func plainText(data []byte) string {
	text := decode.String(data)
	if strings.Contains(text, "\x1b") {
		text = terminalCodes().ReplaceAllString(text, "")
	}
	for i := range len(text) {
		if text[i] == '\r' || text[i] >= 0x80 {
			return substitutes.Replace(text)
		}
	}
	return text
}
