package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strings"

	"github.com/google/uuid"
	"github.com/vmware/govmomi/vim25/mo"
	"github.com/vmware/govmomi/vim25/types"
)

// order is a request from the lab. Each kind uses a few of the fields.
type order struct {
	Do                   string
	VM, Host, Datacenter string
	Name, UUID, Kind     string
	Handle, NodeID       string
	Connection, HAState  string
	Password             string
	Privileges           []string
	Count                int
	On                   bool
	// Fields to overwrite in a VM's marks, a disk or the settings.
	Set json.RawMessage
}

// serveControl says how many events have been printed, so that the lab can wait until it has heard them all.
func (w *world) serveControl(out http.ResponseWriter, r *http.Request) {
	var o order
	err := json.NewDecoder(r.Body).Decode(&o)
	var reply []byte
	w.locked(func() {
		answer := map[string]any{}
		if err == nil {
			answer["result"], err = w.obey(o)
		}
		if err != nil {
			answer["error"] = err.Error()
		}
		answer["told"] = w.told
		reply, _ = json.Marshal(answer)
	})
	_, _ = out.Write(reply)
}

func (w *world) obey(o order) (any, error) {
	if o.VM != "" {
		m := w.named[o.VM]
		if m == nil {
			return nil, fmt.Errorf("there is no VM %s", o.VM)
		}
		return w.obeyOnMachine(m, o)
	}
	switch o.Do {
	case "createVm":
		if m := w.named[o.Name]; m != nil && w.machines[m.vm.Self] != nil {
			return nil, fmt.Errorf("VM %s exists already", o.Name)
		}
		m := w.addMachine(o.Name, o.UUID, w.hostFor(o), false)
		return m.config.Uuid, asError(w.runTask(m, "PowerOnVM_Task", func() *fault { return w.powerOn(m) }))
	case "createBystanders":
		for index := range o.Count {
			w.setPower(w.addMachine(fmt.Sprintf("%s-%d", o.Name, index), "", w.hostFor(o), true), on)
		}
	case "createDisk":
		return w.createDisk(o.Name, o.Kind), nil
	case "describeDisk", "markDisk":
		if w.disks[o.Handle] == nil {
			return nil, fmt.Errorf("there is no disk %s", o.Handle)
		}
		if d := w.disks[o.Handle]; o.Set == nil {
			return map[string]string{"id": d.ID, "path": d.Path}, nil
		}
		return nil, json.Unmarshal(o.Set, w.disks[o.Handle])
	case "deleteDisk":
		delete(w.disks, o.Handle)
	case "publish":
		return nil, w.publish(o.Handle, o.NodeID)
	case "unpublish":
		return nil, w.unpublish(o.Handle, o.NodeID)
	case "listVolumes":
		return w.listVolumes(), nil
	case "setHost":
		w.setHost(w.hostFor(o), o.Connection, o.HAState)
	case "killGuests":
		for _, m := range w.machinesOn(w.hostFor(o)) {
			if m.power == on {
				w.setPower(m, off)
			}
		}
	case "setUser":
		w.setUser(o)
	case "configure":
		return nil, json.Unmarshal(o.Set, &w.settings)
	case "endSessions":
		for key := range w.sessions {
			w.endSession(key)
		}
	case "closeConnections":
		w.connections.closeAll()
	case "writes":
		return w.writes, nil
	case "counts":
		return map[string]any{"logins": w.logins, "failedLogins": w.failedLogins, "sessions": len(w.sessions), "calls": w.calls}, nil
	default:
		return nil, fmt.Errorf("unknown order %q", o.Do)
	}
	return nil, nil
}

func (w *world) obeyOnMachine(m *machine, o order) (any, error) {
	switch o.Do {
	case "describe":
		return map[string]any{"moRef": m.vm.Self.Value, "uuid": m.config.Uuid, "instanceUuid": m.config.InstanceUuid, "host": m.host.Name}, nil
	case "disksOf":
		return m.handles(), nil
	case "kill":
		w.setPower(m, off)
	case "start":
		if m.power != on {
			return nil, asError(w.runTask(m, "PowerOnVM_Task", func() *fault { return w.powerOn(m) }))
		}
	case "suspend":
		return nil, asError(w.runTask(m, "SuspendVM_Task", func() *fault {
			if m.power != on {
				return wrongPower(m, on)
			}
			w.setPower(m, suspended)
			return nil
		}))
	case "beginTask":
		w.waitUntil(func() bool { return len(m.queue) == 0 })
		if f := m.refusal(); f != nil {
			return nil, f
		}
		m.busy = w.beginTask(m, o.Name, administrator)
		w.setRunning(m.busy)
	case "plug":
		d := w.disks[o.Handle]
		if d == nil {
			return nil, fmt.Errorf("there is no disk %s", o.Handle)
		}
		return nil, asError(w.runTask(m, "ReconfigVM_Task", func() *fault {
			return w.changeDevice(m, types.VirtualDeviceConfigSpecOperationAdd, slot{disk: d})
		}))
	case "tasksOf":
		states := []string{}
		for _, ref := range m.vm.RecentTask {
			if info := w.registry.Get(ref).(*mo.Task).Info; info.Reason.(*types.TaskReasonUser).UserName != administrator {
				states = append(states, stateOf(info))
			}
		}
		return states, nil
	case "finishTask":
		return nil, w.finishTask(m, o)
	case "failOver":
		// HA registers the VM on another host and starts it there, with no task of vCenter's.
		if m.power == on {
			return nil, fmt.Errorf("%s still runs and holds its locks", o.VM)
		}
		m.host, m.VmFailoverInProgress = w.hostBeside(m, o.Host), false
		w.show(m)
		return nil, asError(w.powerOn(m))
	case "registerElsewhere":
		// HA does that too for a VM that it is not to restart.
		if m.power == on {
			return nil, fmt.Errorf("%s still runs and holds its locks", o.VM)
		}
		m.host = w.hostBeside(m, o.Host)
		w.show(m)
	case "mark":
		defer w.show(m)
		return nil, json.Unmarshal(o.Set, &m.marks)
	case "snapshot":
		w.setSnapshot(m, o.On)
	case "forgetTasks":
		w.forgetTasks(m, 0)
	case "clone":
		w.addMachine(o.Name, m.config.Uuid, m.host, true)
	case "unregister":
		if m.power == off {
			w.setSlots(m, nil)
		}
		w.removeMachine(m)
	case "delete":
		w.setPower(m, off)
		w.setSlots(m, nil)
		w.removeMachine(m)
	default:
		return nil, fmt.Errorf("unknown order %q", o.Do)
	}
	return nil, nil
}

func stateOf(info types.TaskInfo) string {
	if info.Cancelled && info.CompleteTime != nil {
		return "cancelled"
	}
	return string(info.State)
}

func (w *world) finishTask(m *machine, o order) error {
	task := m.busy
	if task == nil {
		return fmt.Errorf("%s has no task in progress", o.VM)
	}
	var f *fault
	switch task.Info.Name {
	case "PowerOnVM_Task":
		f = w.powerOn(m)
	case "PowerOffVM_Task":
		w.setPower(m, off)
	case "RelocateVM_Task":
		m.host = w.hostBeside(m, o.Host)
		w.show(m)
	}
	m.busy = nil
	w.endTask(m, task, f)
	return asError(f)
}

func (w *world) hostFor(o order) *host {
	datacenter := cmp.Or(o.Datacenter, "dc1")
	return w.host(cmp.Or(o.Host, "esx."+datacenter), datacenter)
}

func (w *world) hostBeside(m *machine, name string) *host {
	datacenter := m.host.datacenter.Name
	if name == "" && m.host.Name != "spare."+datacenter {
		name = "spare." + datacenter
	}
	return w.hostFor(order{Host: name, Datacenter: datacenter})
}

func (w *world) createDisk(name, kind string) string {
	id := uuid.NewString()
	d := &disk{Name: name, Kind: kind, Handle: id, ID: id, Path: "[ds] fcd/" + strings.ReplaceAll(uuid.NewString(), "-", "") + ".vmdk"}
	switch kind {
	case "inTree":
		d.Path = "[ds] kubevols/" + name + ".vmdk"
		d.Handle, d.ID = d.Path, ""
	case "migrated":
		// On vSAN a VM names a folder by its UUID, so only the id ties the device to the in-tree path.
		d.Handle, d.Path = "[ds] kubevols/"+name+".vmdk", "[ds] "+uuid.NewString()+"/"+name+".vmdk"
	case "supervisor":
		// A Tanzu guest cluster's handle is the name of a claim in the Supervisor.
		d.Handle = uuid.NewString() + "-" + uuid.NewString()
	case "file":
		d.Handle, d.ID, d.Path = "file:"+id, "file:"+id, ""
	}
	w.disks[d.Handle] = d
	return d.Handle
}

// setUser changes a user in place, so that new privileges reach its logins and a new password leaves them alone.
func (w *world) setUser(o order) {
	u := cmp.Or(w.users[o.Name], &user{name: o.Name})
	u.password = cmp.Or(o.Password, u.password)
	if o.Privileges != nil {
		u.privileges = o.Privileges
	}
	w.users[o.Name] = u
}

// asError keeps a nil fault from becoming an error that is not nil.
func asError(f *fault) error {
	if f == nil {
		return nil
	}
	return f
}
