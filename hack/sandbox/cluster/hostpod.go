package cluster

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/waybill-operator/waybill/hack/sandbox"
)

var (
	listenFlag  = regexp.MustCompile(`^(--?[\w-]+=)(:\d+)$`)
	serviceHost = regexp.MustCompile(`//([a-z0-9-]+)\.([a-z0-9-]+)\.svc(?:\.cluster\.local)?\b`)
)

// hostPod is one pod that runs as a host process.
type hostPod struct {
	pod
	container container
	host      *HostPods
	ip, dir   string
	created   time.Time
	process   *sandbox.Process
	stop      context.CancelFunc
	// mounts turns the container's paths into those under dir.
	mounts *strings.Replacer

	starts    int
	startedAt time.Time
	reported  object
}

func startHostPod(ctx context.Context, host *HostPods, spec pod, ip, dir string) *hostPod {
	p := &hostPod{
		pod: spec, container: spec.Spec.Containers[0], host: host, ip: ip, dir: dir, created: time.Now(),
		process: &sandbox.Process{Name: spec.Metadata.Name, Dir: dir, LogFile: filepath.Join(dir, "output", "0.log")},
	}
	var paths []string
	for _, mount := range p.container.VolumeMounts {
		paths = append(paths, mount.MountPath, filepath.Join(dir, "root", mount.MountPath))
	}
	p.mounts = strings.NewReplacer(paths...)
	ctx, p.stop = context.WithCancel(ctx)
	host.workers.Go(func() {
		every(ctx, func() {
			if err := p.report(ctx, p.keepRunning(ctx)); err != nil && ctx.Err() == nil {
				log.Printf("pod %s: %v", p.Metadata.Name, err)
			}
		})
		if err := p.process.Stop(); err != nil {
			log.Print(err)
		}
	})
	return p
}

// keepRunning brings the mounted files up to date, and starts the process if it has ended or if
// a Service that it calls has moved.
func (p *hostPod) keepRunning(ctx context.Context) error {
	if err := p.writeVolumes(ctx); err != nil {
		return err
	}
	args, err := p.commandLine(ctx)
	if err != nil {
		return err
	}
	if p.process.Running() && slices.Equal(args, p.process.Args) {
		return nil
	}
	env, err := p.environment(ctx)
	if err := errors.Join(err, p.process.Stop()); err != nil {
		return err
	}
	p.process.Args, p.process.Env = args, env
	p.starts, p.startedAt = p.starts+1, time.Now()
	return p.process.Start(ctx)
}

func (p *hostPod) commandLine(ctx context.Context) ([]string, error) {
	if len(p.container.Command) == 0 {
		return nil, errors.New("without root, a container must name its command")
	}
	args := slices.Concat(p.container.Command, p.container.Args)
	program, err := p.host.program(p.container.Image, args[0])
	if err != nil {
		return nil, err
	}
	for i, arg := range args {
		arg = listenFlag.ReplaceAllString(p.mounts.Replace(arg), "${1}"+p.ip+"${2}")
		if match := serviceHost.FindStringSubmatch(arg); match != nil {
			ip, err := p.host.serviceIP(ctx, match[2], match[1])
			if err != nil {
				return nil, err
			}
			arg = strings.Replace(arg, match[0], "//"+ip, 1)
		}
		args[i] = arg
	}
	args[0] = program
	return args, nil
}

func (p *hostPod) environment(ctx context.Context) ([]string, error) {
	kubeconfig := filepath.Join(p.dir, "kubeconfig")
	env := []string{"KUBECONFIG=" + kubeconfig, "HOSTNAME=" + p.Metadata.Name}
	for _, variable := range p.container.Env {
		value := variable.Value
		if ref := variable.ValueFrom.SecretKeyRef; ref != nil {
			data, err := p.secret(ctx, ref.Name)
			if err != nil {
				return nil, err
			}
			value = string(data[ref.Key])
		}
		env = append(env, variable.Name+"="+value)
	}
	if mounted := p.Spec.AutomountServiceAccountToken; mounted != nil && !*mounted || p.Spec.ServiceAccountName == "" {
		return env, nil
	}
	// The pod's own token keeps the chart's RBAC in force.
	var issued struct{ Status struct{ Token string } }
	request := object{"spec": object{"expirationSeconds": int((365 * 24 * time.Hour).Seconds())}}
	path := objectPath(p.Metadata.Namespace, "serviceaccounts", p.Spec.ServiceAccountName) + "/token"
	if err := p.host.plane.call(ctx, http.MethodPost, path, request, &issued); err != nil {
		return nil, err
	}
	return env, os.WriteFile(kubeconfig, []byte(p.host.plane.kubeconfig(issued.Status.Token, p.Metadata.Namespace)), 0o600)
}

func (p *hostPod) secret(ctx context.Context, name string) (map[string][]byte, error) {
	var secret struct{ Data map[string][]byte }
	err := p.host.plane.get(ctx, p.Metadata.Namespace, "secrets", name, &secret)
	return secret.Data, err
}

func (p *hostPod) writeVolumes(ctx context.Context) error {
	if err := os.MkdirAll(filepath.Dir(p.process.LogFile), 0o700); err != nil {
		return err
	}
	for _, mount := range p.container.VolumeMounts {
		source := p.Spec.Volumes[slices.IndexFunc(p.Spec.Volumes, func(v volume) bool { return v.Name == mount.Name })]
		files, err := p.readVolume(ctx, source)
		if err != nil {
			return err
		}
		if err := mirror(p.mounts.Replace(mount.MountPath), files); err != nil {
			return err
		}
	}
	return nil
}

func (p *hostPod) readVolume(ctx context.Context, source volume) (map[string][]byte, error) {
	if source.Secret != nil {
		return p.secret(ctx, source.Secret.SecretName)
	}
	files := map[string][]byte{}
	if source.ConfigMap != nil {
		var configMap struct{ Data map[string]string }
		if err := p.host.plane.get(ctx, p.Metadata.Namespace, "configmaps", source.ConfigMap.Name, &configMap); err != nil {
			return nil, err
		}
		for name, text := range configMap.Data {
			files[name] = []byte(p.mounts.Replace(text))
		}
	}
	return files, nil
}

// mirror makes dir hold exactly the files. A reader never sees one half written.
func mirror(dir string, files map[string][]byte) error {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	for name, content := range files {
		path, staged := filepath.Join(dir, name), dir+".staged"
		if present, err := os.ReadFile(path); err == nil && slices.Equal(present, content) {
			continue
		}
		if err := os.WriteFile(staged, content, 0o600); err != nil {
			return err
		}
		if err := os.Rename(staged, path); err != nil {
			return err
		}
	}
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		if _, wanted := files[entry.Name()]; !wanted {
			err = errors.Join(err, os.Remove(filepath.Join(dir, entry.Name())))
		}
	}
	return err
}

// report writes the pod's status if it has changed. The trouble is what keeps it from starting.
func (p *hostPod) report(ctx context.Context, trouble error) error {
	phase, ready := "Running", p.process.Running() && p.passesProbe(ctx)
	state := object{"running": object{"startedAt": p.startedAt.UTC().Format(time.RFC3339)}}
	switch {
	case p.process.Running():
	case trouble != nil:
		phase, state = "Pending", object{"waiting": object{"reason": "CreateContainerConfigError", "message": trouble.Error()}}
	default:
		state = object{"waiting": object{"reason": "CrashLoopBackOff", "message": p.process.LogTail()}}
	}
	readiness := map[bool]string{true: "True", false: "False"}[ready]
	status := object{
		"phase": phase, "podIP": p.ip, "podIPs": []object{{"ip": p.ip}},
		"conditions": []condition{{"Ready", readiness}, {"ContainersReady", readiness}},
		"containerStatuses": []object{{
			"name": p.container.Name, "image": p.container.Image, "ready": ready, "restartCount": max(0, p.starts-1), "state": state,
		}},
	}
	if reflect.DeepEqual(status, p.reported) {
		return nil
	}
	path := objectPath(p.Metadata.Namespace, "pods", p.Metadata.Name) + "/status"
	if err := p.host.plane.call(ctx, http.MethodPatch, path, object{"status": status}, nil); err != nil {
		return err
	}
	p.reported = status
	return nil
}

func (p *hostPod) passesProbe(ctx context.Context) bool {
	probe := p.container.ReadinessProbe.HTTPGet
	if probe == nil {
		return true
	}
	port := probe.Port
	for _, named := range p.container.Ports {
		if named.Name == port {
			port = named.ContainerPort
		}
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://%s:%v%s", p.ip, port, probe.Path), nil)
	if err != nil {
		return false
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return false
	}
	return response.Body.Close() == nil && response.StatusCode < http.StatusBadRequest
}
