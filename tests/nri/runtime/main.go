// A container runtime's side of NRI, which runs no containers. NRI's own library talks to the
// plugins, merges their answers and applies them to an OCI spec, as it does in containerd.
//
// usage: runtime SOCKET
//
// Each line of standard input is a step, in JSON, and gets one line in answer.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"github.com/containerd/nri/pkg/adaptation"
	"github.com/containerd/nri/pkg/api"
	nrigenerate "github.com/containerd/nri/pkg/runtime-tools/generate"
	"github.com/containerd/nri/pkg/stub"
	specs "github.com/opencontainers/runtime-spec/specs-go"
	"github.com/opencontainers/runtime-tools/generate"
	"github.com/sirupsen/logrus"
)

type step struct {
	Do        string
	Pod       *api.PodSandbox
	Container *api.Container
	// What the plugin that "rival" starts asks of every container.
	Adjust *api.ContainerAdjustment
}

type answer struct {
	Error string `json:"error,omitempty"`
	// The container's variables and mounts, once the adjustments are applied.
	Env    []string      `json:"env"`
	Mounts []specs.Mount `json:"mounts"`
	// How long the library took.
	Nanoseconds int64 `json:"nanoseconds"`
	// How many plugins have been synchronized.
	Plugins int `json:"plugins"`
}

type runtime struct {
	sync.Mutex
	socket     string
	nri        *adaptation.Adaptation
	pods       map[string]*api.PodSandbox
	containers map[string]*api.Container
	plugins    int
}

func (r *runtime) synchronize(ctx context.Context, send adaptation.SyncCB) error {
	r.Lock()
	defer r.Unlock()
	var pods []*api.PodSandbox
	var containers []*api.Container
	for _, pod := range r.pods {
		pods = append(pods, pod)
	}
	for _, container := range r.containers {
		containers = append(containers, container)
	}
	_, err := send(ctx, pods, containers)
	return err
}

// The library calls a plugin only some time after synchronizing it, and says so only in its log.
func (r *runtime) Levels() []logrus.Level { return logrus.AllLevels }

func (r *runtime) Fire(entry *logrus.Entry) error {
	var name string
	if _, err := fmt.Sscanf(entry.Message, "plugin %q connected", &name); err == nil {
		r.Lock()
		defer r.Unlock()
		r.plugins++
	}
	return nil
}

func (r *runtime) create(ctx context.Context, s step, out *answer) error {
	// The library edits the request, so the spec is taken first.
	spec := &specs.Spec{Process: &specs.Process{}, Linux: &specs.Linux{}}
	spec.Process.Env = append(spec.Process.Env, s.Container.Env...)
	for _, mount := range s.Container.Mounts {
		spec.Mounts = append(spec.Mounts, mount.ToOCI(nil))
	}
	began := time.Now()
	reply, err := r.nri.CreateContainer(ctx, &api.CreateContainerRequest{Pod: s.Pod, Container: s.Container})
	out.Nanoseconds = time.Since(began).Nanoseconds()
	if err != nil {
		return err
	}
	if err := nrigenerate.SpecGenerator(&generate.Generator{Config: spec}).Adjust(reply.Adjust); err != nil {
		return err
	}
	out.Env, out.Mounts = spec.Process.Env, spec.Mounts

	s.Container.Env, s.Container.Mounts = spec.Process.Env, api.FromOCIMounts(spec.Mounts)
	s.Container.State = api.ContainerState_CONTAINER_RUNNING
	r.pods[s.Pod.Id], r.containers[s.Container.Id] = s.Pod, s.Container
	return r.nri.PostStartContainer(ctx, &api.StateChangeEvent{Pod: s.Pod, Container: s.Container})
}

func (r *runtime) take(s step, out *answer) error {
	ctx := context.Background()
	if s.Do == "rival" {
		plugin, err := stub.New(rival{s.Adjust}, stub.WithSocketPath(r.socket),
			stub.WithPluginName("rival"), stub.WithPluginIdx("50"))
		if err != nil {
			return err
		}
		return plugin.Start(ctx)
	}

	r.Lock()
	defer r.Unlock()
	out.Plugins = r.plugins
	switch s.Do {
	case "count":
		return nil
	case "listen":
		return r.nri.Start()
	case "create":
		return r.create(ctx, s, out)
	case "stop":
		container := r.containers[s.Container.Id]
		delete(r.containers, container.Id)
		_, err := r.nri.StopContainer(ctx, &api.StopContainerRequest{Pod: s.Pod, Container: container})
		return err
	case "stop-pod":
		delete(r.pods, s.Pod.Id)
		return r.nri.StopPodSandbox(ctx, &api.StateChangeEvent{Pod: s.Pod})
	}
	return fmt.Errorf("there is no step %q", s.Do)
}

type rival struct{ adjust *api.ContainerAdjustment }

func (p rival) CreateContainer(context.Context, *api.PodSandbox, *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	return p.adjust, nil, nil
}

func main() {
	// A busy machine must not pass for a plugin that hangs.
	adaptation.SetPluginRegistrationTimeout(3 * time.Minute)
	adaptation.SetPluginRequestTimeout(3 * time.Minute)

	r := &runtime{socket: os.Args[1], pods: map[string]*api.PodSandbox{}, containers: map[string]*api.Container{}}
	logrus.AddHook(r)
	update := func(context.Context, []*api.ContainerUpdate) ([]*api.ContainerUpdate, error) { return nil, nil }
	var err error
	// The paths keep it from starting this machine's own plugins.
	r.nri, err = adaptation.New("witness", "1", r.synchronize, update, adaptation.WithSocketPath(r.socket),
		adaptation.WithPluginPath(r.socket+".plugins"), adaptation.WithPluginConfigPath(r.socket+".plugins"))
	if err != nil {
		log.Fatal(err)
	}

	input, output := json.NewDecoder(os.Stdin), json.NewEncoder(os.Stdout)
	for {
		var s step
		if err := input.Decode(&s); errors.Is(err, io.EOF) {
			return
		} else if err != nil {
			log.Fatal(err)
		}
		var out answer
		if err := r.take(s, &out); err != nil {
			out.Error = err.Error()
		}
		if err := output.Encode(out); err != nil {
			log.Fatal(err)
		}
	}
}
