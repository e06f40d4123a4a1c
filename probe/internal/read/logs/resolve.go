package logs

import (
	"cmp"
	"maps"
	"slices"

	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/facts/joblog"
)

// stream is the lines of one source that bear one launcher's label.
type stream struct{ source, label string }

// origin is the stream that an event came in, and its place within the line.
type origin struct {
	stream
	column int
}

// voices is the one host, pid and rank that a stream has shown, if it has shown no other.
type voices struct {
	joblog.Who
	severalHosts, severalPIDs, severalRanks bool
}

func (s *scanner) hear(by speaker) stream {
	key := stream{s.place.Source, by.label}
	if by.address != "" && len(s.named) < maxProcesses {
		s.named[by.address] = by.Host
	}
	by.Host = cmp.Or(s.named[by.Host], by.Host)
	if s.streams[key] == nil {
		if len(s.streams) >= maxProcesses {
			return key
		}
		s.streams[key] = &voices{Who: joblog.Nobody}
	}
	v := s.streams[key]
	agree(&v.Host, by.Host, "", &v.severalHosts)
	agree(&v.PID, by.PID, 0, &v.severalPIDs)
	agree(&v.Rank, by.Rank, joblog.NoRank, &v.severalRanks)
	return key
}

func agree[T comparable](known *T, heard, unknown T, several *bool) {
	if *known == unknown {
		*known = heard
	}
	*several = *several || heard != unknown && heard != *known
}

// who returns what holds for every line of the stream.
func (v *voices) who() joblog.Who {
	switch {
	case v == nil || v.severalHosts:
		return joblog.Nobody
	case v.severalPIDs || v.severalRanks:
		return joblog.Who{Host: v.Host, Rank: joblog.NoRank}
	}
	return v.Who
}

// directory finds a process from whatever a line says of it.
type directory struct {
	byRank map[int]joblog.Who
	byPID  map[joblog.Who]joblog.Who
	hosts  map[string]string
}

func (d directory) add(who joblog.Who) {
	if known, listed := d.byRank[who.Rank]; who.Rank != joblog.NoRank && who.Host != "" && (!listed || known.PID == 0) {
		d.byRank[who.Rank] = who
	}
	for _, key := range []joblog.Who{{Host: who.Host, PID: who.PID}, {PID: who.PID}} {
		known, listed := d.byPID[key]
		oneHost := known != joblog.Nobody && (known.Host == who.Host || known.Host == "" || who.Host == "")
		if who.PID != 0 && (!listed || oneHost && known.Rank == joblog.NoRank && (who.Host != "" || known.Host == "")) {
			d.byPID[key] = who
		} else if listed && !oneHost {
			d.byPID[key] = joblog.Nobody
		}
	}
}

func (d directory) complete(who joblog.Who) joblog.Who {
	who.Host = cmp.Or(d.hosts[who.Host], who.Host)
	known, found := d.byPID[joblog.Who{Host: who.Host, PID: who.PID}]
	if !found || known.Rank == joblog.NoRank {
		known, found = d.byRank[who.Rank]
	}
	if !found || who.Host != "" && who.Host != known.Host {
		return who
	}
	if who.Rank == joblog.NoRank {
		who.Rank = known.Rank
	}
	who.Host, who.PID = cmp.Or(who.Host, known.Host), cmp.Or(who.PID, known.PID)
	return who
}

// Finish joins what the sources say of each process, and returns the log.
func (r *Reader) Finish() *joblog.Log {
	r.tellNamesakesApart()
	d := directory{map[int]joblog.Who{}, map[joblog.Who]joblog.Who{}, r.hostsByAddress()}
	for _, p := range r.Processes {
		d.add(p.Who)
	}
	for _, v := range r.streams {
		d.add(v.who())
	}
	r.joinCopies(d)
	for _, e := range r.Events {
		d.add(d.complete(e.Who))
	}
	for _, p := range r.Processes {
		p.Who = d.complete(p.Who)
	}
	for _, e := range r.Events {
		r.attribute(e, d)
	}
	for i := range r.Progress {
		r.Progress[i].Who = d.complete(r.Progress[i].Who)
	}
	for i := range r.Calls {
		r.Calls[i].Who = d.complete(r.Calls[i].Who)
	}
	r.dropRepeats()
	return &r.Log
}

// joinCopies finds a rank's pid where nothing else gives it: PyTorch repeats under the rank what NCCL wrote under the pid.
func (r *Reader) joinCopies(d directory) {
	for _, same := range lists.GroupBy(r.Events, func(e *joblog.Event) string { return e.Text }) {
		writers := lists.AddNew(nil, lists.Map(same[:min(len(same), 2*eventsEach)], func(e *joblog.Event) joblog.Who { return e.Who })...)
		if len(writers) != 2 || len(same) > 2*eventsEach {
			continue
		}
		own, copied := d.complete(writers[0]), d.complete(writers[1])
		if own.PID != 0 && own.Rank == joblog.NoRank && copied.PID == 0 && copied.Rank != joblog.NoRank &&
			cmp.Or(copied.Host, own.Host) == own.Host {
			own.Rank = copied.Rank
			d.add(own)
		}
	}
}

// tellNamesakesApart calls machines by their addresses where several have one name, as fresh installations do.
func (r *Reader) tellNamesakesApart() {
	addressed, addresses := lists.Filter(r.Processes, func(p *joblog.Process) bool { return p.Address != "" }), map[joblog.Who]string{}
	for _, same := range lists.GroupBy(addressed, func(p *joblog.Process) [2]string { return [2]string{p.Host, p.Interface} }) {
		if slices.ContainsFunc(same, func(p *joblog.Process) bool { return p.Address != same[0].Address }) {
			for _, p := range same {
				addresses[joblog.Who{Host: p.Host, PID: p.PID}], p.Host = p.Address, p.Address
			}
		}
	}
	for _, e := range r.Events {
		e.Host = cmp.Or(addresses[joblog.Who{Host: e.Host, PID: e.PID}], e.Host)
	}
}

// hostsByAddress leaves out an address that several hosts have.
func (r *Reader) hostsByAddress() map[string]string {
	hosts, shared := maps.Clone(r.named), map[string]bool{}
	for _, p := range lists.Filter(r.Processes, func(p *joblog.Process) bool { return p.Address != "" }) {
		if known := hosts[p.Address]; known != "" && known != p.Host {
			shared[p.Address] = true
		}
		hosts[p.Address] = p.Host
	}
	maps.DeleteFunc(hosts, func(address, _ string) bool { return shared[address] })
	return hosts
}

func (r *Reader) attribute(e *joblog.Event, d directory) {
	// A scheduler or a launcher writes into a rank's stream, and speaks of others.
	if e.Library != "Slurm" && e.Library != "MPI" && e.Kind != joblog.Exited && e.Kind != joblog.Lagging {
		own := r.streams[r.origins[e].stream].who()
		if e.Rank == joblog.NoRank && (e.PID == 0 || e.PID == own.PID) && (e.Host == "" || e.Host == own.Host) &&
			e.Kind != joblog.Signalled {
			e.Rank = own.Rank
		}
		if e.PID == 0 && e.Rank == own.Rank && e.Kind != joblog.Signalled {
			e.PID = own.PID
		}
		e.Host = cmp.Or(e.Host, own.Host)
	}
	// Slurm's task is a rank only if no other rank is known on the node, or that one is.
	if task := number(e.Detail); e.Library == "Slurm" && isNumber(e.Detail) {
		if known, listed := d.byRank[task]; known.Host == e.Host || !listed && len(d.byRank) == 0 {
			e.Rank = task
		}
	}
	e.Who, e.Peer = d.complete(e.Who), cmp.Or(d.hosts[e.Peer], e.Peer)
}

// dropRepeats takes out an exception or warning whose line has a shape, which says more, and PyTorch's copies of NCCL's last warning.
func (r *Reader) dropRepeats() {
	type message struct {
		kind  joblog.Kind
		start string
	}
	key := func(e *joblog.Event) message { return message{e.Kind, e.Text[:min(len(e.Text), 24)]} }
	vague := func(e *joblog.Event) bool { return e.Kind == joblog.Exception || e.Kind == joblog.Warning }
	// A line that has lost its breaks holds many messages, so it is taken in stretches.
	type stretch struct {
		joblog.Place
		number int
	}
	stretchOf := func(e *joblog.Event, on int) stretch { return stretch{e.Place, r.origins[e].column/longLine + on} }
	type onHost struct {
		message
		host string
	}
	shaped, attributed, byPID := map[stretch]bool{}, map[message]bool{}, map[onHost]bool{}
	for _, e := range r.Events {
		shaped[stretchOf(e, 0)] = shaped[stretchOf(e, 0)] || !vague(e) && e.Kind != joblog.Traceback && e.Kind != joblog.LibraryFailed
		attributed[key(e)] = attributed[key(e)] || e.Host != ""
		byPID[onHost{key(e), e.Host}] = byPID[onHost{key(e), e.Host}] || e.PID != 0
	}
	r.Events = slices.DeleteFunc(r.Events, func(e *joblog.Event) bool {
		copied := e.Who == joblog.Nobody && attributed[key(e)] || e.PID == 0 && e.Rank == joblog.NoRank && byPID[onHost{key(e), e.Host}]
		return vague(e) && (shaped[stretchOf(e, 0)] || shaped[stretchOf(e, 1)]) || copied && e.Kind != joblog.Traceback
	})
}
