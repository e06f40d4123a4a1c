package why

import (
	"strconv"
	"strings"

	"fabricprobe/internal/pattern"
	gpucheck "fabricprobe/probe/internal/check/gpu"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/kernlog"
)

var xidName = pattern.New(`(?i)^(s?xid)?[ :=-]*(\d{1,5})$`)

// xidsIn returns the meaning of "Xid 79" or "SXid 12028", or of a bare number that is a known Xid.
func xidsIn(text string) []Meaning {
	parts := xidName.First(text)
	event := kernlog.Event{Kind: kernlog.Xid}
	if event.Code, _ = strconv.Atoi(parts[2]); strings.EqualFold(parts[1], "sxid") {
		event.Kind = kernlog.SXid
	}
	if event.Code == 0 || parts[1] == "" && event.Meaning().Class == kernlog.Unlisted {
		return nil
	}
	return []Meaning{ofXid(event)}
}

var classWords = map[kernlog.Class]string{
	kernlog.FollowOn:    "It follows from something else: look at the Xid before it.",
	kernlog.Harmless:    "The GPU can go on.",
	kernlog.Application: "That is the program's fault, and no reason to drain the node.",
	kernlog.NeedsReset:  "The device needs a reset.",
	kernlog.NeedsRepair: "The hardware may need repair.",
}

func ofXid(event kernlog.Event) Meaning {
	known := event.Meaning()
	meaning := Meaning{Title: event.Name() + ": " + known.Words, Text: classWords[known.Class], Rule: gpucheck.Xid.Name}
	if event.Count == 0 && event.SaysIfFatal() && known.Class == kernlog.Harmless {
		meaning.Text = "If its line says Fatal, the device needs a reset. Otherwise it can go on."
	}
	if known.Class != kernlog.FollowOn {
		meaning.Fix = gpucheck.XidFix(&facts.Node{}, event)
	}
	return meaning
}
