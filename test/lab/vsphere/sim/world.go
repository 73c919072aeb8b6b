package main

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"os"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/cns"
	"github.com/vmware/govmomi/simulator"
	"github.com/vmware/govmomi/simulator/vpx"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

type moRef = types.ManagedObjectReference

// world is one vCenter and the machines behind it. One lock covers all of it.
type world struct {
	mu           sync.Mutex
	version      string
	instanceUUID string
	service      *simulator.Service
	registry     *simulator.Registry
	connections  connections
	// The SOAP request that has just taken the lock. govmomi keeps it from its hooks.
	request *http.Request

	datacenters map[string]*datacenter
	hosts       map[string]*host
	machines    map[moRef]*machine
	named       map[string]*machine
	disks       map[string]*disk
	users       map[string]*user
	sessions    map[string]*session

	settings     settings
	writes       []write
	calls        map[string]int
	logins       int
	failedLogins int

	serial    int
	told      int
	revisions map[moRef]int
	changed   chan struct{}
}

type settings struct {
	// The most objects in one page of properties, updates or volumes.
	PageSize int
	// How long the bridge's tasks run.
	ReconfigureMs, PowerMs int
	// A task that has left the queue can still be cancelled.
	CancelRunning bool
	// As CSI v2.5, which fails to detach from a VM that it can't find.
	OldDriver bool
}

type datacenter struct {
	*simulator.Datacenter
	cluster *mo.ClusterComputeResource
}

type host struct {
	*mo.HostSystem
	datacenter *datacenter
}

// event is a line on stdout.
type event struct {
	Kind    string   `json:"kind"`
	Name    string   `json:"name,omitempty"`
	State   string   `json:"state,omitempty"`
	Handles []string `json:"handles,omitempty"`
	API     string   `json:"api,omitempty"`
	Control string   `json:"control,omitempty"`
	UUID    string   `json:"uuid,omitempty"`
}

func newWorld(version string) *world {
	content := vpx.ServiceContent
	about := &content.About
	about.Version, about.ApiVersion, about.InstanceUuid = version, version, uuid.NewString()
	if version >= "7" {
		about.ApiVersion += ".0"
	}
	about.FullName = "VMware vCenter Server " + version + " (simulated)"
	ctx, instance := simulator.NewServiceInstance(simulator.NewContext(), content, vpx.RootFolder)
	w := &world{
		version:      about.ApiVersion,
		instanceUUID: about.InstanceUuid,
		service:      simulator.New(ctx, instance),
		registry:     ctx.Map,
		datacenters:  map[string]*datacenter{},
		hosts:        map[string]*host{},
		machines:     map[moRef]*machine{},
		named:        map[string]*machine{},
		disks:        map[string]*disk{},
		users:        map[string]*user{},
		sessions:     map[string]*session{},
		settings:     settings{PageSize: 100, ReconfigureMs: 4000, PowerMs: 30},
		writes:       []write{},
		calls:        map[string]int{},
		serial:       1000,
		revisions:    map[moRef]int{},
		changed:      make(chan struct{}),
	}
	volumes := simulator.NewRegistry()
	volumes.Namespace, volumes.Path = cns.Namespace, cns.Path
	w.service.Listen = &url.URL{}
	for _, registry := range []*simulator.Registry{w.registry, volumes} {
		registry.Handler = w.route
		w.service.RegisterSDK(registry)
	}
	return w
}

func (w *world) locked(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *world) tell(e event) {
	w.told++
	_ = json.NewEncoder(os.Stdout).Encode(e)
}

func (w *world) newRef(kind, prefix string) moRef {
	w.serial++
	return moRef{Type: kind, Value: fmt.Sprint(prefix, w.serial)}
}

// touch makes watchers read the object again.
func (w *world) touch(ref moRef) {
	w.revisions[ref]++
	w.wake()
}

func (w *world) wake() {
	close(w.changed)
	w.changed = make(chan struct{})
}

func (w *world) folder(ref moRef) *mo.Folder {
	return &w.registry.Get(ref).(*simulator.Folder).Folder
}

func (w *world) datacenter(name string) *datacenter {
	if w.datacenters[name] == nil {
		parent := w.folder(vpx.RootFolder.Self)
		if folderName, _, nested := strings.Cut(name, "/"); nested {
			folder := &simulator.Folder{}
			folder.Self, folder.Name, folder.ChildType = w.newRef("Folder", "group-d"), folderName, parent.ChildType
			w.place(folder, parent)
			parent = &folder.Folder
		}
		dc := &datacenter{simulator.NewDatacenter(w.service.Context, parent), &mo.ClusterComputeResource{}}
		dc.Name = path.Base(name)
		dc.cluster.Self, dc.cluster.Name = w.newRef("ClusterComputeResource", "domain-c"), "cluster"
		w.place(dc.cluster, w.folder(dc.HostFolder))
		w.datacenters[name] = dc
	}
	return w.datacenters[name]
}

func (w *world) place(entity mo.Entity, folder *mo.Folder) {
	folder.ChildEntity = append(folder.ChildEntity, entity.Reference())
	w.registry.PutEntity(folder, entity)
}

// host finds the host, or adds it to the datacenter.
func (w *world) host(name, datacenter string) *host {
	if w.hosts[name] == nil {
		h := &host{&mo.HostSystem{}, w.datacenter(datacenter)}
		h.Self, h.Name = w.newRef("HostSystem", "host-"), name
		h.datacenter.cluster.Host = append(h.datacenter.cluster.Host, h.Self)
		w.registry.PutEntity(h.datacenter.cluster, h.HostSystem)
		w.hosts[name] = h
		w.setHost(h, "connected", "connectedToMaster")
	}
	return w.hosts[name]
}

func (h *host) connected() bool {
	return h.Runtime.ConnectionState == types.HostSystemConnectionStateConnected
}

// setHost takes an empty haState for a host outside vSphere HA.
func (w *world) setHost(h *host, connection, haState string) {
	h.Runtime = types.HostRuntimeInfo{ConnectionState: types.HostSystemConnectionState(connection), PowerState: "unknown"}
	if h.connected() {
		h.Runtime.PowerState = types.HostSystemPowerStatePoweredOn
	}
	if haState != "" {
		h.Runtime.DasHostState = &types.ClusterDasFdmHostState{State: haState}
	}
	w.touch(h.Self)
	for _, m := range w.machinesOn(h) {
		w.show(m)
	}
}

func (w *world) machinesOn(h *host) (found []*machine) {
	for _, m := range w.machines {
		if m.host == h {
			found = append(found, m)
		}
	}
	return found
}

// below lists the visible entities in a container.
func (w *world) below(container moRef, recursive bool) (found []moRef) {
	var children []moRef
	switch entity := w.registry.Get(container).(type) {
	case *simulator.Folder:
		children = entity.ChildEntity
	case *simulator.Datacenter:
		children = []moRef{entity.VmFolder, entity.HostFolder}
	case *mo.ClusterComputeResource:
		children = entity.Host
	}
	for _, child := range children {
		if w.hidden(child) {
			continue
		}
		found = append(found, child)
		if recursive {
			found = append(found, w.below(child, true)...)
		}
	}
	return found
}

func (w *world) hidden(ref moRef) bool {
	return w.machines[ref] != nil && w.machines[ref].Hidden
}

func without[T comparable](items []T, item T) []T {
	return slices.DeleteFunc(slices.Clone(items), func(each T) bool { return each == item })
}
