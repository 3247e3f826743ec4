package cluster

// These types hold the few fields of Kubernetes objects that the sandbox reads.

type pod struct {
	Metadata struct {
		Name, Namespace, UID string
		Labels               map[string]string
	}
	Spec struct {
		Containers                   []container
		Volumes                      []volume
		ServiceAccountName           string
		AutomountServiceAccountToken *bool
	}
	Status struct {
		PodIP             string
		ContainerStatuses []struct{ ContainerID string }
	}
}

type container struct {
	Name, Image   string
	Command, Args []string
	Env           []struct {
		Name, Value string
		ValueFrom   struct{ SecretKeyRef *struct{ Name, Key string } }
	}
	Ports []struct {
		Name          string
		ContainerPort int
	}
	VolumeMounts   []struct{ Name, MountPath string }
	ReadinessProbe struct {
		HTTPGet *struct {
			Path string
			// Port is a number or the name of one of Ports.
			Port any
		}
	}
}

type volume struct {
	Name      string
	ConfigMap *struct{ Name string }
	Secret    *struct{ SecretName string }
}

type object = map[string]any
