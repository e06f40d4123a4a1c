package probe

// Binding is the part of a report that bind adds.
type Binding struct{}
