package joblog

import (
	"fabricprobe/internal/lists"
)

// The completion statuses that checks tell apart, from rdma-core's enum ibv_wc_status.
const (
	LocalProtection  = 4
	Flushed          = 5
	RetriesExceeded  = 12
	ReceiverNotReady = 13
)

// Status is what a failed work request ends with.
type Status struct {
	Number int
	// Name follows IBV_WC_. Vendor is the code that mlx5 usually gives with it, or 0.
	Name    string
	Vendor  int
	Meaning string
}

// Statuses lists those that jobs meet.
var Statuses = []Status{
	{1, "LOC_LEN_ERR", 0, "A message was longer than the buffer that was posted for it. The two ends disagree about sizes."},
	{2, "LOC_QP_OP_ERR", 0, "The local NIC found the work request unfit for its queue pair. Suspect the library, its driver or the " +
		"firmware."},
	{LocalProtection, "LOC_PROT_ERR", 81,
		"The local NIC could not reach the registered memory. With GPU memory, ACS or the IOMMU is usually in the way."},
	{Flushed, "WR_FLUSH_ERR", 249, "The queue pair had already failed. This is an echo: look for the error before it."},
	{7, "BAD_RESP_ERR", 0, "The peer's answer made no sense. Suspect different MTUs at the two ends, or the firmware."},
	{8, "LOC_ACCESS_ERR", 0, "The peer wrote to memory that was not registered for that."},
	{9, "REM_INV_REQ_ERR", 138, "The peer refused the request as invalid, as it does when the two ends' MTUs differ."},
	{10, "REM_ACCESS_ERR", 136, "The peer refused access to its memory. It may have freed it, or be on its way out."},
	{11, "REM_OP_ERR", 137, "The peer's NIC could not finish the write. With GPU memory, suspect ACS or the IOMMU there."},
	{RetriesExceeded, "RETRY_EXC_ERR", 129,
		"The peer acknowledged nothing through all retries. The path is dead or misaddressed, or the peer has gone."},
	{ReceiverNotReady, "RNR_RETRY_EXC_ERR", 135,
		"The peer's NIC answers, but its process posts no receives. That process is stuck or slow."},
	{19, "FATAL_ERR", 0, "The NIC has failed. Its node's kernel log says why."},
	{21, "GENERAL_ERR", 0, "The NIC gave no reason. Its node's kernel log may."},
}

// StatusOf returns the status of that number, which may have no name.
func StatusOf(number int) Status {
	status, _ := lists.Find(Statuses, func(s Status) bool { return s.Number == number })
	status.Number = number
	return status
}
