package promise

// set is some numbers of messages.
type set []bool

func newSet(numbers []int) set {
	var s set
	for _, number := range numbers {
		s.add(number)
	}
	return s
}

func (s set) has(number int) bool { return number < len(s) && s[number] }

func (s *set) add(number int) {
	for len(*s) <= number {
		*s = append(*s, false)
	}
	(*s)[number] = true
}
