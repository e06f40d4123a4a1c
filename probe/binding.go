package probe

// Binding is the part of a report that bind adds.
type Binding struct {
	Ranks []Rank      `json:"ranks,omitzero"`
	Trace *TraceStats `json:"trace,omitempty"`
}

// Rank is one rank of a job, or one process of a job without ranks. CPUs are lists such as "0-15,32".
type Rank struct {
	// Rank is nil for a process.
	Rank *int   `json:"rank"`
	PID  int    `json:"pid"`
	Name string `json:"name"`
	// Job counts from 1, in a report that covers several launches.
	Job int `json:"job,omitempty"`
	// Intended is what --expect gives, else what the launcher asked for, else the mask at the start.
	Intended string `json:"intended"`
	// Settled is where the main thread and the working threads ended up.
	Settled string `json:"settled"`
	// Bound is false if the rank may run wherever its launcher may.
	Bound bool `json:"bound"`
	// SetBy names the program or library that last changed the main thread's mask for good.
	SetBy   string   `json:"set_by,omitempty"`
	Devices []string `json:"devices,omitempty"`
	// Timeline is given for a rank that a failure or a warning blames.
	Timeline []MaskChange `json:"timeline,omitempty"`
}

// MaskChange is a step of a rank's timeline.
type MaskChange struct {
	// Seconds counts from the start of the job.
	Seconds float64 `json:"seconds"`
	TID     int     `json:"tid"`
	From    string  `json:"from,omitempty"`
	To      string  `json:"to"`
	// Library is the file that made the call, if a call it was.
	Library string `json:"library,omitempty"`
	Text    string `json:"text"`
}

// TraceStats says what an audit saw.
type TraceStats struct {
	// Tracer is "bpf", or "proc" if masks could only be polled.
	Tracer string `json:"tracer"`
	// CPUs are those that were online at the start.
	CPUs string `json:"cpus"`
	// Calls counts the calls to sched_setaffinity, and Lost the events that were dropped.
	Calls int `json:"calls"`
	Lost  int `json:"lost"`
	Jobs  int `json:"jobs"`
}
