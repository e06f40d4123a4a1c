package rdma

// QP is a program's connected queue pair, as the kernel lists it.
type QP struct {
	Device string `json:"device"`
	Number int    `json:"number"`
	// Peer is the number of the QP at the other end. The kernel does not say where that is.
	Peer int `json:"peer"`
	// Sent and Received are packet sequence numbers. With nothing on its way, each equals the peer's other one.
	Sent     int  `json:"sent"`
	Received int  `json:"received"`
	Failed   bool `json:"failed,omitempty"`
	// Thread made it.
	Thread int `json:"-"`
}

// PSNsBetween returns how far a sequence number is ahead of another, or less than 0 if it is behind.
func PSNsBetween(earlier, later int) int {
	const span = 1 << 24
	return (later-earlier+span/2)&(span-1) - span/2
}
