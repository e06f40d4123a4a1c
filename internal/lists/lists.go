// Package lists has the operations on slices that the standard library lacks.
package lists

import "slices"

// Filter returns the items to keep, in a new slice.
func Filter[T any](all []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !keep(item) })
}

// AddNew appends the items that the list does not have yet.
func AddNew[T comparable](list []T, items ...T) []T {
	for _, item := range items {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// Map returns what convert makes of each item. It is nil for no items.
func Map[T, U any](all []T, convert func(T) U) []U {
	converted := slices.Grow([]U(nil), len(all))
	for _, item := range all {
		converted = append(converted, convert(item))
	}
	return converted
}

// Find returns the first item that matches, or the zero value.
func Find[T any](all []T, matches func(T) bool) (item T, found bool) {
	if i := slices.IndexFunc(all, matches); i >= 0 {
		return all[i], true
	}
	return item, false
}

// GroupBy splits items by a key, in the order in which the keys first appear.
func GroupBy[T any, K comparable](all []T, key func(T) K) [][]T {
	var groups [][]T
	index := map[K]int{}
	for _, item := range all {
		k := key(item)
		if _, seen := index[k]; !seen {
			index[k], groups = len(groups), append(groups, nil)
		}
		groups[index[k]] = append(groups[index[k]], item)
	}
	return groups
}
