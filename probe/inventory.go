package probe

// Inventory is the part of a report that node and diff add.
type Inventory struct{}
