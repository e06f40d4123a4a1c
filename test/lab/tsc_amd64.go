package lab

func readTSC() uint64
