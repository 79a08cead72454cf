<!-- A 60 cm table with a ball on it, seen from above at a slant. Lengths are in metres. -->
<mujoco model="tabletop">
  <visual>
    <headlight ambient="0.35 0.35 0.35" diffuse="0.15 0.15 0.15" specular="0 0 0"/>
  </visual>
  <worldbody>
    <light pos="0.3 -0.3 1.5" dir="-0.2 0.2 -1" diffuse="0.6 0.6 0.6"/>
    <camera name="camera" pos="0 -0.33 0.86" xyaxes="1 0 0 0 0.925 0.38" fovy="45"/>
    <geom name="floor" type="plane" pos="0 0 -0.4" size="1.6 1.6 0.1" rgba="0.35 0.35 0.4 1"/>
    <geom name="table" type="box" pos="0 0 -0.02" size="0.3 0.3 0.02" rgba="0.7 0.55 0.35 1"/>
    <body name="target" pos="0 0 0.055">
      <geom type="sphere" size="0.055" rgba="0.8 0.2 0.2 1"/>
    </body>
  </worldbody>
</mujoco>
