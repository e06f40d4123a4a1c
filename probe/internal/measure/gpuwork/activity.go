package gpuwork

import (
	"context"
	"time"

	"fabricprobe/cuda/gpuinfo"
	"fabricprobe/internal/lists"
	"fabricprobe/probe/internal/remote/wire"
)

var readActivity = wire.Op[wire.Nothing, []gpuinfo.Activity]{Name: "activity", Limit: stepLimit}

// WatchActivity returns the most that each GPU was seen to do within a time. It returns nothing where NVML does not say.
func WatchActivity(ctx context.Context, window time.Duration) (most []gpuinfo.Activity) {
	const readings = 8
	end := time.Now().Add(window)
	process, err := start(ctx)
	if err != nil {
		return nil
	}
	defer process.Kill()
	for {
		now, err := readActivity.Ask(ctx, process, wire.Nothing{})
		for i := range now {
			then, _ := lists.Find(most, func(a gpuinfo.Activity) bool { return a.Address == now[i].Address })
			now[i].Busy, now[i].MemoryBusy, now[i].Power = max(now[i].Busy, then.Busy), max(now[i].MemoryBusy,
				then.MemoryBusy), max(now[i].Power, then.Power)
		}
		if most = now; err != nil || len(now) == 0 || time.Until(end) < window/readings {
			return most
		}
		time.Sleep(window / readings)
	}
}

func (w *workerState) activity(context.Context, wire.Nothing) (all []gpuinfo.Activity, _ error) {
	nvml, err := w.nvml()
	if err != nil {
		return nil, err
	}
	count, err := nvml.Count()
	for i := range count {
		if activity, known := nvml.Activity(i); known {
			all = append(all, activity)
		}
	}
	return all, err
}
