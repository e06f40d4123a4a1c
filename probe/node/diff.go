package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"fabricprobe/probe"
	diffcheck "fabricprobe/probe/internal/check/diff"
	"fabricprobe/probe/internal/describe"
	"fabricprobe/probe/internal/facts"
	"fabricprobe/probe/internal/facts/profile"
	"fabricprobe/probe/internal/read/source"
)

// maxLoaders bounds the sources in memory at once, since an archive may take hundreds of MiB.
const maxLoaders = 8

// DiffOptions says what Diff compares.
type DiffOptions struct {
	// Sources holds one source for each node, and at least two.
	Sources []string
	// Fabric is as in Options. A node that has none of these ports gets the default choice.
	Fabric []string
}

// Diff matches the nodes' fabric ports by role, groups the nodes that are alike, and holds the
// others against the most typical one.
func Diff(ctx context.Context, options DiffOptions) (*probe.Report, error) {
	if len(options.Sources) < 2 {
		return nil, errors.New("diff needs at least two sources")
	}
	if err := source.CheckStdinOnce(options.Sources...); err != nil {
		return nil, err
	}
	profiles, err := loadProfiles(ctx, options)
	if err != nil {
		return nil, err
	}
	report := probe.NewReport("diff", "")
	compare(report, nil, profiles...)
	report.Settle()
	return report, nil
}

func compare(report *probe.Report, reference *profile.Node, nodes ...*profile.Node) {
	comparison := profile.Compare(reference, nodes)
	result, differences := diffcheck.Judge(comparison)
	result.AddTo(report)
	report.Comparison = describe.Comparison(comparison, differences)
}

// loadProfiles returns the error of the first source, in the order given, that cannot be read.
func loadProfiles(ctx context.Context, options DiffOptions) ([]*profile.Node, error) {
	profiles := make([]*profile.Node, len(options.Sources))
	errs := make([]error, len(options.Sources))
	var fabricFound atomic.Bool
	loaders, failed := errgroup.WithContext(context.WithoutCancel(ctx))
	loaders.SetLimit(min(runtime.GOMAXPROCS(0), maxLoaders))
	for i := 0; i < len(profiles) && failed.Err() == nil; i++ {
		loaders.Go(func() error {
			node, err := source.Load(ctx, options.Sources[i])
			if err != nil {
				errs[i] = err
				return err
			}
			own, named := profileOf(node, options.Fabric)
			profiles[i] = own
			fabricFound.CompareAndSwap(false, named)
			return nil
		})
	}
	if loaders.Wait() != nil {
		return nil, cmp.Or(errs...)
	}
	if len(options.Fabric) > 0 && !fabricFound.Load() {
		return nil, fmt.Errorf("none of the nodes has any of the fabric ports named (%s)", strings.Join(options.Fabric, ", "))
	}
	return profiles, nil
}

// profileOf also reports whether the names could apply to the node: it has such a port, or its
// source shows no ports at all.
func profileOf(node *facts.Node, names []string) (_ *profile.Node, named bool) {
	fabric := node.FabricOrDefault(names)
	return profile.New(node, fabric), fabric.Named || node.RDMAUnread != ""
}
