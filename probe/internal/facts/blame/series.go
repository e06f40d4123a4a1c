// Package blame plans rounds of pair tests over a fleet, and works out from their results which
// ports are at fault. It does no I/O, and its choices depend only on what it is told.
//
// A link has two ports, so one failure blames neither. One pass clears both. A port is at fault once it
// has failed against cleared ports more often than chance accounts for.
package blame

// Outcome is how one link fared in one test.
type Outcome uint8

// The outcomes. An unjudged link carried data, but its speed says nothing: it was busy, or the test was short of CPU.
const (
	Passed Outcome = iota
	Slow
	Broken
	Unjudged
)

// Failed reports whether the outcome counts against the link.
func (o Outcome) Failed() bool { return o == Slow || o == Broken }

// Port is a node's index, and that of the port among the node's.
type Port struct{ Node, Index int }

// Pair is two nodes to test against each other.
type Pair struct {
	A, B int
	// again is set for a pair that is repeated because a link between its sound ports failed.
	again bool
}

// Cause is a kind of failure, by which the same one is recognised on other nodes.
type Cause struct {
	Rule    string
	GPUOnly bool
	// OnTheWay is set for what no port can be at fault for, whoever its partners are.
	OnTheWay bool
}

// Result is one link of one test.
type Result struct {
	Ends    [2]Port
	Outcome Outcome
	Cause   Cause
	// Gbps is the slower direction. With no CeilingGbps, it is held against the other links that have none.
	Gbps, CeilingGbps float64
	// Evidence is the caller's own, as is OnlyWarned, which marks a failure that its test only warned of.
	Evidence   []string
	OnlyWarned bool

	round int
	again bool
}

// Other returns the end that is not p.
func (r *Result) Other(p Port) Port {
	if r.Ends[0] == p {
		return r.Ends[1]
	}
	return r.Ends[0]
}

// Series holds a fleet's results so far.
type Series struct {
	// rails gives the rail of each port of each node.
	rails [][]int
	// withPorts lists the nodes that have a port, those of one leaf switch side by side.
	withPorts []int
	switches  []Switch
	// leafOf gives each node its leaf's place among the switches, counted from 1.
	leafOf map[int]int
	gone   []bool
	// noRetest holds the ports that are in no more tests.
	noRetest map[Port]bool
	// met counts the tests that each node was given with each other node.
	met []map[int]int

	fullRoundRobin bool
	// rounds counts those given, openingDone the opening ones among them, and circleSteps those of the round robin's circle.
	rounds, openingDone, circleSteps int
	results                          []*Result
}

// New starts a series. rails gives the rail of each port of each node, counted from 0.
func New(rails [][]int, allPairs bool) *Series {
	t := &Series{rails: rails, noRetest: map[Port]bool{}, gone: make([]bool, len(rails)), met: make([]map[int]int, len(rails))}
	for node, ports := range rails {
		t.met[node] = map[int]int{}
		if len(ports) > 0 {
			t.withPorts = append(t.withPorts, node)
		}
	}
	// Of three nodes, the two good ones must meet.
	t.fullRoundRobin = allPairs || len(t.withPorts) <= 3
	return t
}

// RemoveNode takes a node out of the rounds to come. Its results stand.
func (t *Series) RemoveNode(node int) { t.gone[node] = true }

// StopRetesting plans no more retests for a port's sake.
func (t *Series) StopRetesting(p Port) { t.noRetest[p] = true }

// Record adds the results of a pair of the present round. A test that gave none needs no call.
func (t *Series) Record(pair Pair, results []Result) {
	for _, result := range results {
		result.round, result.again = t.rounds-1, pair.again
		t.results = append(t.results, &result)
	}
}

// Rounds returns how many rounds Next has given.
func (t *Series) Rounds() int { return t.rounds }
