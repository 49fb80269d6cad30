package disk

// Budget shares a process's descriptors among its logs. There can be as many logs
// as descriptors, so a log waits for its turn where it would otherwise fail to open
// a file. To the log, that wait is the same as a slow disk.
//
// The zero Budget has no limit.
type Budget struct {
	// Writers has a slot for each log that has its file open for appending.
	Writers Slots
	// Calls has a slot for each piece of work on the disk that is under way, such as
	// a read or a flush. One has about two files open.
	Calls Slots
}

// NewBudget gives the logs about half of this process's descriptors, and leaves
// the rest to its connections.
func NewBudget() Budget {
	limit := descriptorLimit()
	if limit == 0 {
		return Budget{}
	}
	return Budget{
		Writers: NewSlots(max(limit/4, 2)),
		Calls:   NewSlots(max(limit/8, 2)),
	}
}

// Slots is a counting semaphore. The zero Slots never runs out.
type Slots struct{ taken chan struct{} }

// NewSlots returns n slots.
func NewSlots(n int) Slots { return Slots{make(chan struct{}, n)} }

// Acquire waits for a slot.
func (s Slots) Acquire() {
	if s.taken != nil {
		s.taken <- struct{}{}
	}
}

// TryAcquire takes a slot if one is free.
func (s Slots) TryAcquire() bool {
	if s.taken == nil {
		return true
	}
	select {
	case s.taken <- struct{}{}:
		return true
	default:
		return false
	}
}

// Release gives a slot back.
func (s Slots) Release() {
	if s.taken != nil {
		<-s.taken
	}
}

// Scarce reports whether more than half of the slots are taken.
func (s Slots) Scarce() bool { return 2*len(s.taken) > cap(s.taken) }
