package cluster

import (
	"io/fs"
	"os"
)

// podLogs is the folder in which the kubelet and HostPods both write
// <namespace>_<pod>_<uid>/<container>/<run>.log.
const podLogs = "pods"

// PodLog returns what a pod of the control plane in dir has printed.
func PodLog(dir, namespace, name string) (string, error) {
	files := os.DirFS(dir)
	paths, err := fs.Glob(files, podLogs+"/"+namespace+"_"+name+"_*/*/*.log")
	if err != nil {
		return "", err
	}
	var log []byte
	for _, path := range paths {
		text, err := fs.ReadFile(files, path)
		if err != nil {
			return "", err
		}
		log = append(log, text...)
	}
	return string(log), nil
}
