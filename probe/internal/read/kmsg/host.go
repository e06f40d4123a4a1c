package kmsg

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"fabricprobe/pcie"
	"fabricprobe/probe/internal/facts/kernlog"
)

const (
	maxDetail = 200
	// maxNamed bounds the devices whose driver or UUID is remembered.
	maxNamed = 256
)

// identity is what the lines of one event share.
type identity struct {
	kind   kernlog.Kind
	device pcie.Address
	code   int
	past   bool
}

func identify(e *kernlog.Event) identity { return identity{e.Kind, e.Device, e.Code, e.Ended != ""} }

// host is one node's log in the making.
type host struct {
	name string
	// messages counts the lines of a known kind, and stamped the others.
	messages, stamped int
	// log holds the events of the sections that are over, and events those of the one that is being read.
	log    kernlog.Log
	events []*kernlog.Event
	index  map[identity]*kernlog.Event
	// seen holds the events of the latest Xid messages, for as long as none of them can have ended.
	seen map[string]*kernlog.Event

	drivers map[pcie.Address]string
	uuids   map[string]pcie.Address
	// cables holds the last word on each port's cable. lastProbed and lastPlugged are of any port.
	cables                  map[pcie.Address]cableState
	lastProbed, lastPlugged kernlog.Moment

	// The line that is being read, and what the lines before it have begun.
	at        kernlog.Moment
	ending    kernlog.Ending
	namedGPU  pcie.Address
	lastAER   *kernlog.Event
	announced bool
	// firmwareAER is the device whose error the firmware has handed over, until a name says how grave that is.
	firmwareAER pcie.Address
	oomCgroup   string
	inCgroup    bool
}

// take reports whether the message is of a known kind.
func (h *host) take(e entry, ending kernlog.Ending) (known bool) {
	// In syslog, a boot shows as an uptime that falls while the clock goes on.
	if e.at.Uptime > 0 && e.at.Uptime < h.at.Uptime-time.Minute && e.at.Clock.After(h.at.Clock) && !h.at.Clock.IsZero() {
		h.reboot()
	}
	h.at, h.ending = e.at, ending
	before := h.messages
	h.interpret(e.text)
	return h.messages > before
}

// record counts a line towards its event, and returns that. It returns nil if there is no room for it.
func (h *host) record(line kernlog.Event) *kernlog.Event {
	line.Ended, h.messages = h.ending, h.messages+1
	event := h.index[identify(&line)]
	if event == nil {
		if !h.makeRoom(line) {
			return nil
		}
		event = &kernlog.Event{Kind: line.Kind, Device: line.Device, Code: line.Code, Ended: line.Ended}
		if h.index == nil {
			h.index = map[identity]*kernlog.Event{}
		}
		h.events, h.index[identify(event)] = append(h.events, event), event
	}
	if event.Count == 0 || line.Fatal && !event.Fatal || line.Action != event.Action {
		event.First, event.Detail, event.Fatal, event.Action = h.at, clip(line.Detail), line.Fatal, line.Action
	}
	event.Count++
	if !h.at.Precedes(event.Last) {
		event.Last = h.at
	}
	return event
}

// clip copies the start of a text, so that the line that it is part of need not be kept.
func clip(text string) string {
	return strings.Clone(strings.ToValidUTF8(strings.TrimSpace(text[:min(len(text), maxDetail)]), ""))
}

func (h *host) makeRoom(line kernlog.Event) bool {
	if len(h.events) < kernlog.MaxEvents {
		return true
	}
	h.log.Dropped++
	if isMinor(&line) {
		return false
	}
	i := slices.IndexFunc(h.events, isMinor)
	if i >= 0 {
		delete(h.index, identify(h.events[i]))
		h.events, h.seen = slices.Delete(h.events, i, i+1), nil
	}
	return i >= 0
}

func isMinor(e *kernlog.Event) bool {
	isXid := e.Kind == kernlog.Xid || e.Kind == kernlog.SXid
	return e.Ended != "" || e.Kind == kernlog.AERCorrected || e.Kind == kernlog.IOMMUFault || isXid &&
		e.Meaning().Class < kernlog.NeedsReset
}

// hit adds a process to an event. When they are too many, the first and the latest stay.
func hit(event *kernlog.Event, process kernlog.Process) {
	if event == nil || process.PID <= 0 ||
		slices.ContainsFunc(event.Processes, func(p kernlog.Process) bool { return p.PID == process.PID }) {
		return
	}
	if len(event.Processes) == kernlog.MaxProcesses {
		event.Processes = slices.Delete(event.Processes, 1, 2)
	}
	process.Name = clip(process.Name)
	event.Processes = append(event.Processes, process)
}

// end makes history of the events that match. Each joins what is history already of its kind.
func (h *host) end(ending kernlog.Ending, matches func(*kernlog.Event) bool) {
	h.seen = nil
	h.events = slices.DeleteFunc(h.events, func(e *kernlog.Event) bool {
		if e.Ended != "" || !matches(e) || h.at.Precedes(e.Last) {
			return false
		}
		delete(h.index, identify(e))
		e.Ended = ending
		past := h.index[identify(e)]
		if past == nil {
			h.index[identify(e)] = e
			return false
		}
		past.Count, past.Last, past.Ended, past.Fatal = past.Count+e.Count, e.Last, ending, past.Fatal || e.Fatal
		for _, process := range e.Processes {
			hit(past, process)
		}
		return true
	})
}

func (h *host) reboot() {
	h.end(kernlog.Rebooted, func(*kernlog.Event) bool { return true })
}

// endSection keeps a log that repeats another from counting its lines twice, and from ending its events.
func (h *host) endSection() {
	for _, event := range h.events {
		i := slices.IndexFunc(h.log.Events, func(e kernlog.Event) bool { return identify(&e) == identify(event) })
		switch {
		case i >= 0 && event.Count > h.log.Events[i].Count:
			h.log.Events[i] = *event
		case i >= 0:
		case len(h.log.Events) < kernlog.MaxEvents:
			h.log.Events = append(h.log.Events, *event)
		default:
			h.log.Dropped++
		}
	}
	h.events, h.index, h.seen, h.at, h.lastAER = nil, nil, nil, kernlog.Moment{}, nil
}

func (h *host) finish() kernlog.Log {
	h.endSection()
	log, current := h.log, map[identity]bool{}
	log.Read = true
	log.EndByClock()
	for i := range log.Events {
		event := &log.Events[i]
		event.Driver, current[identify(event)] = cmp.Or(event.Driver, h.drivers[event.Device]), true
	}
	log.Events = slices.DeleteFunc(log.Events, func(e kernlog.Event) bool {
		return e.Ended == kernlog.OlderLog && current[identity{e.Kind, e.Device, e.Code, false}]
	})
	return log
}

// remember adds to a bounded map, which it makes if need be.
func remember[K, V ~string](known *map[K]V, key K, value V) {
	if *known == nil {
		*known = map[K]V{}
	}
	if (*known)[key] != value && len(*known) < maxNamed {
		(*known)[K(clip(string(key)))] = V(clip(string(value)))
	}
}
