package probe

// Diagnosis is the part of a report that why adds.
type Diagnosis struct {
	// Cause is absent if none was found. It is also the first of the findings.
	Cause *Cause `json:"cause,omitempty"`
	// Next holds the commands that would settle it, and NextHost the node to run them on, if that matters.
	Next     []string  `json:"next,omitzero"`
	NextHost string    `json:"next_host,omitempty"`
	Read     []Reading `json:"read,omitempty"`
	// Timeline holds the first trouble of each rank, or of the first few hundred.
	Timeline []Moment `json:"timeline,omitempty"`
}

// Confidence says how sure a cause is.
type Confidence string

// Shown is for a cause that the evidence proves.
const (
	Shown    Confidence = "shown"
	Likely   Confidence = "likely"
	Possible Confidence = "possible"
)

// Cause is what made a job fail, hang or run slowly.
type Cause struct {
	Rule       string     `json:"rule"`
	Confidence Confidence `json:"confidence"`
	// Host and Rank are absent unless one is to blame.
	Host     string   `json:"host,omitempty"`
	Rank     *int     `json:"rank,omitempty"`
	Subjects []string `json:"subjects"`
	Summary  string   `json:"summary"`
}

// Reading is one kind of content that a source held, such as "nccl log".
type Reading struct {
	Source string `json:"source"`
	Kind   string `json:"kind"`
}

// Moment is one thing that a rank said, or that was said of it.
type Moment struct {
	Host string `json:"host,omitempty"`
	Rank *int   `json:"rank,omitempty"`
	// Time is the time of day by the writer's own clock.
	Time string `json:"time,omitempty"`
	Text string `json:"text"`
	// Place is a source and a line. First marks the fault that the rest follows from.
	Place string `json:"place"`
	First bool   `json:"first,omitempty"`
}
