package main

import (
	"cmp"
	"slices"

	cnsmethods "github.com/vmware/govmomi/cns/methods"
	cnstypes "github.com/vmware/govmomi/cns/types"
	"github.com/vmware/govmomi/simulator/vpx"
	"github.com/vmware/govmomi/vim25/soap"
	"github.com/vmware/govmomi/vim25/types"
)

const mostVolumeIDs = 1000

// The first version whose CNS gives backingDiskPath.
const backingPathVersion = "7.0.2"

// CnsQueryVolume leaves unknown ids out, and takes no ids to mean all. The cursor it returns is where the next page starts.
func (c *call) CnsQueryVolume(req *cnstypes.CnsQueryVolume) soap.HasFault {
	if !c.session.user.has("Cns.Searchable") {
		return noPermission(vpx.RootFolder.Self, "Cns.Searchable")
	}
	if req.Filter == nil || len(req.Filter.GetCnsQueryFilter().VolumeIds) > mostVolumeIDs {
		return newFault(&types.InvalidArgument{InvalidProperty: "filter"}, "A specified parameter was not correct: filter")
	}
	filter := req.Filter.GetCnsQueryFilter()
	var volumes []cnstypes.CnsVolume
	for _, d := range c.disks {
		wanted := len(filter.VolumeIds) == 0 || slices.Contains(filter.VolumeIds, cnstypes.CnsVolumeId{Id: d.ID})
		if wanted && d.ID != "" && !d.Lost {
			volumes = append(volumes, d.volume(c.version))
		}
	}
	slices.SortFunc(volumes, func(a, b cnstypes.CnsVolume) int { return cmp.Compare(a.VolumeId.Id, b.VolumeId.Id) })

	asked := cmp.Or(filter.Cursor, &cnstypes.CnsCursor{})
	size := c.pageSize(int(asked.Limit))
	from := min(max(int(asked.Offset), 0), len(volumes))
	to := min(from+size, len(volumes))
	cursor := cnstypes.CnsCursor{Offset: int64(to), Limit: int64(size), TotalRecords: int64(len(volumes))}
	result := cnstypes.CnsQueryResult{Volumes: volumes[from:to], Cursor: cursor}
	return &cnsmethods.CnsQueryVolumeBody{Res: &cnstypes.CnsQueryVolumeResponse{Returnval: result}}
}

func (d *disk) volume(version string) cnstypes.CnsVolume {
	block := &cnstypes.CnsBlockBackingDetails{BackingDiskId: d.ID}
	if version >= backingPathVersion {
		block.BackingDiskPath = d.Path
	}
	volume := cnstypes.CnsVolume{
		VolumeId:                     cnstypes.CnsVolumeId{Id: d.ID},
		Name:                         d.Name,
		DatastoreUrl:                 "ds:///vmfs/volumes/ds/",
		DatastoreAccessibilityStatus: "accessible",
		VolumeType:                   "BLOCK",
		BackingObjectDetails:         block,
	}
	if d.Kind == "file" {
		details := &cnstypes.CnsVsanFileShareBackingDetails{Name: d.Name}
		details.BackingFileId = d.ID
		volume.VolumeType, volume.BackingObjectDetails = "FILE", details
	}
	return volume
}
